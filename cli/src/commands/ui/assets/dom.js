// Builds the page. Text only ever becomes text nodes, so nothing that users write is markup.

const PAGE_ROWS = 100;

/**
 * @param {string} tag
 * @param {Record<string, string | number | null | undefined | false>} attributes
 * @param {...unknown} children nodes, text, lists of them, or nothing
 * @returns {HTMLElement}
 */
export function h(tag, attributes, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (value != null && value !== false) element.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) {
    if (child != null && child !== false) element.append(child);
  }
  return element;
}

/**
 * Gives `parent` these children. Nodes that are alike stay, and so do focus, selection and scrolling.
 * @param {Element} parent
 * @param {Node[]} children
 */
export function update(parent, children) {
  children.forEach((fresh, n) => {
    const old = parent.childNodes[n];
    if (!old) parent.append(fresh);
    else if (old.isEqualNode(fresh)) return;
    else if (old.cloneNode().isEqualNode(fresh.cloneNode())) update(old, [...fresh.childNodes]);
    else old.replaceWith(fresh);
  });
  while (parent.childNodes.length > children.length) parent.lastChild.remove();
}

/** @returns {{path: string[], query: URLSearchParams}} the view and its filters, from the address */
export function route() {
  const [, path, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/s);
  return { path: path.split("/"), query: new URLSearchParams(query) };
}

/**
 * The address of this view with other filters, from its first page.
 * @param {Record<string, string | number | null>} changes
 */
export function here(changes) {
  const { path, query } = route();
  query.delete("page");
  for (const [name, value] of Object.entries(changes)) {
    if (value) query.set(name, value);
    else query.delete(name);
  }
  return `#/${path.join("/")}${query.size ? "?" : ""}${query}`;
}

/**
 * Whether every word of the search is in one of these texts.
 * @param {...(string | null)} texts
 */
export function found(...texts) {
  const search = document.getElementById("search").value.toLowerCase();
  const all = search && texts.join(" ").toLowerCase();
  return search.split(/\s+/).every((word) => all.includes(word));
}

/**
 * @param {unknown[]} heading
 * @param {unknown[][]} rows
 */
export function table(heading, rows, kind = "") {
  const line = ([first, ...rest]) => h("tr", {}, h("th", { scope: "row" }, first), rest.map((cell) => h("td", {}, cell)));
  const head = h("thead", {}, h("tr", {}, heading.map((name) => h("th", { scope: "col" }, name))));
  return h("div", { class: `card scroll ${kind}` }, h("table", {}, head, h("tbody", {}, rows.map(line))));
}

/**
 * One page of a table. Only that page is built, so a large fleet costs no more to show than a small one.
 * @template T
 * @param {unknown[]} heading
 * @param {T[]} items
 * @param {(item: T) => unknown[]} row
 * @param {string} none what to say if there are no items
 */
export function paged(heading, items, row, none, kind = "") {
  if (!items.length) return h("p", { class: "card none" }, none);
  const last = Math.ceil(items.length / PAGE_ROWS) - 1;
  const page = Math.max(0, Math.min(last, parseInt(route().query.get("page")) || 0));
  const shown = items.slice(page * PAGE_ROWS, (page + 1) * PAGE_ROWS);
  const turn = (to, text) => (to < 0 || to > last ? h("span", { class: "dim" }, text) : h("a", { href: here({ page: to }) }, text));
  const range = `${number(page * PAGE_ROWS + 1)} to ${number(page * PAGE_ROWS + shown.length)} of ${number(items.length)}`;
  const pager = last > 0 && h("nav", { class: "pager", "aria-label": "Pages" }, turn(page - 1, "Previous"), h("span", {}, range), turn(page + 1, "Next"));
  return h("div", {}, table(heading, shown.map(row), kind), pager);
}

/** Each state has a shape of its own, for those who cannot tell the colours apart. */
const LOOKS = {
  Ready: ["✓", "good"], Connected: ["✓", "good"],
  Stalled: ["✕", "bad"], Failed: ["✕", "bad"],
  Offline: ["⊘", "off"],
  Paused: ["‖", "held"], Pausing: ["‖", "held"], Pause: ["‖", "held"], RenderPause: ["‖", "held"],
  Drifted: ["≠", "held"], Patch: ["±", "busy"], Session: ["›", "busy"],
  Reconciling: ["↻", "busy"], Progressing: ["↻", "busy"], Rolling: ["↻", "busy"],
  Removing: ["↓", "busy"], Pruning: ["↓", "busy"],
};

/** @param {string} state */
export function badge(state, text = state) {
  const [shape, tone] = LOOKS[state] ?? ["○", "idle"];
  return h("span", { class: `badge ${tone}` }, h("span", { "aria-hidden": "true" }, shape), text);
}

/** @param {number} n */
export const number = (n) => n.toLocaleString("en");

/** @type {(n: number, noun: string) => string} */
export const count = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;

/** @param {string | null} text an RFC 3339 time, to show as in "3h ago" or "in 20m" */
export function when(text, otherwise = "") {
  const seconds = (Date.now() - Date.parse(text)) / 1000;
  if (Number.isNaN(seconds)) return otherwise;
  const size = Math.abs(seconds);
  const [unit, name] = size < 120 ? [1, "s"] : size < 7200 ? [60, "m"] : size < 172800 ? [3600, "h"] : [86400, "d"];
  const minutes = name === "h" ? `${String(Math.floor(size / 60) % 60).padStart(2, "0")}m` : "";
  const span = `${Math.floor(size / unit)}${name}${minutes}`;
  return h("time", { datetime: text, title: text }, seconds < 0 ? `in ${span}` : `${span} ago`);
}

/** @type {(cluster: string, name: string, ...content: unknown[]) => HTMLElement} */
export const workLink = (cluster, name, ...content) => h("a", { href: `#/work/${cluster}/${name}` }, content);
