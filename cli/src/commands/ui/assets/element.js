// Builds and updates elements. Text only ever becomes text nodes, so nothing that users write is markup.

/** @import { Child } from "./types" */

/**
 * @param {string} tag
 * @param {Record<string, string | number | null | undefined | false>} attributes
 * @param {...Child} children
 * @returns {HTMLElement}
 */
export function h(tag, attributes, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (value != null && value !== false) element.setAttribute(name, String(value));
  }
  element.append(...nodes(children));
  return element;
}

/**
 * @param {Child} child
 * @returns {Node[]}
 */
function nodes(child) {
  if (Array.isArray(child)) return child.flatMap(nodes);
  if (child == null || child === false || child === "") return [];
  return [child instanceof Node ? child : new Text(String(child))];
}

/**
 * Gives `parent` this content. Elements are changed in place, so selection and scrolling stay.
 * The focus follows the attribute `data-key`, since an element's place can change.
 * @param {Element} parent
 * @param {Child} content
 */
export function update(parent, content) {
  const focused = document.activeElement;
  const key = parent.contains(focused) ? focused?.getAttribute("data-key") : null;
  patch(parent, nodes(content));
  if (!key) return;
  const successor = parent.querySelector(`[data-key="${CSS.escape(key)}"]`);
  if (successor instanceof HTMLElement) successor.focus({ preventScroll: true });
}

/**
 * @param {Element} parent
 * @param {Node[]} children
 */
function patch(parent, children) {
  children.forEach((fresh, n) => {
    const old = parent.childNodes[n];
    if (!old) parent.append(fresh);
    else if (old.isEqualNode(fresh)) return;
    else if (old instanceof Element && fresh instanceof Element && old.tagName === fresh.tagName) copy(fresh, old);
    else old.replaceWith(fresh);
  });
  while (parent.childNodes.length > children.length) parent.lastChild?.remove();
}

/**
 * @param {Element} from
 * @param {Element} to
 */
function copy(from, to) {
  for (const name of to.getAttributeNames()) {
    if (!from.hasAttribute(name)) to.removeAttribute(name);
  }
  for (const { name, value } of from.attributes) {
    if (to.getAttribute(name) !== value) to.setAttribute(name, value);
  }
  patch(to, [...from.childNodes]);
}
