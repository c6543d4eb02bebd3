// The parts that several views have.

/** @import { Child, Page } from "./types" */

import { h } from "./element.js";
import { here } from "./route.js";

/**
 * Each state has a shape as well as a colour, for those who cannot tell the colours apart.
 * @type {Record<string, [shape: string, tone: string]>}
 */
const LOOKS = {
  Ready: ["✓", "good"], Connected: ["✓", "good"],
  Stalled: ["✕", "bad"], Failed: ["✕", "bad"], Failing: ["!", "bad"], Blocked: ["■", "bad"],
  Offline: ["⊘", "off"], Unknown: ["?", "idle"],
  Paused: ["‖", "held"], Pausing: ["‖", "held"], Pause: ["‖", "held"], RenderPause: ["‖", "held"],
  Held: ["□", "held"], Drifted: ["≠", "held"], Patch: ["±", "busy"], Session: ["›", "busy"],
  Reconciling: ["↻", "busy"], Progressing: ["↻", "busy"], Removing: ["↓", "busy"], Pruning: ["↓", "busy"],
};

/**
 * @param {string} state
 * @param {string} [text]
 */
export function badge(state, text = state) {
  const [shape, tone] = LOOKS[state] ?? ["○", "idle"];
  return h("span", { class: `badge ${tone}` }, h("span", { "aria-hidden": "true" }, shape), text);
}

/** @param {number} n */
export const number = (n) => n.toLocaleString("en");

/** @type {(n: number, noun: string) => string} */
export const count = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;

/** @param {Child} text */
export const prose = (text) => h("span", { class: "prose" }, text);

/** @param {string} text */
export const none = (text) => h("p", { class: "card none" }, text);

/** @param {string} labels */
export const labelLine = (labels) => h("small", { class: "labels", title: labels }, labels.replaceAll(",", " "));

/**
 * Shows an RFC 3339 time as in "3h ago" or "in 20m".
 * @param {string | null | undefined} time
 */
export function when(time, otherwise = "") {
  const seconds = (Date.now() - Date.parse(time ?? "")) / 1000;
  if (Number.isNaN(seconds)) return otherwise;
  const size = Math.abs(seconds);
  /** @type {[number, string]} */
  const [unit, name] = size < 120 ? [1, "s"] : size < 7200 ? [60, "m"] : size < 172800 ? [3600, "h"] : [86400, "d"];
  const minutes = name === "h" ? `${String(Math.floor(size / 60) % 60).padStart(2, "0")}m` : "";
  const span = `${Math.floor(size / unit)}${name}${minutes}`;
  return h("time", { datetime: time, title: time }, seconds <= -1 ? `in ${span}` : `${span} ago`);
}

/**
 * A click on one of these commands copies it.
 * @param {(string | null)[]} all
 */
export function commands(all) {
  const buttons = all.flatMap((text) => (text ? [h("button", { type: "button", class: "command", title: "Copy", "data-key": text }, text)] : []));
  return buttons.length > 0 && h("div", { class: "commands" }, buttons);
}

/** @param {Child[]} cells */
export const row = ([first, ...rest]) => h("tr", {}, h("th", { scope: "row" }, first), rest.map((cell) => h("td", {}, cell)));

/**
 * @param {Child[]} heading
 * @param {Child[]} rows
 */
export function table(heading, rows, kind = "") {
  const head = h("thead", {}, h("tr", {}, heading.map((name) => h("th", { scope: "col" }, name))));
  return h("div", { class: `card scroll ${kind}` }, h("table", {}, head, h("tbody", {}, rows)));
}

/** @param {Page<unknown>} page */
export function pager({ items, first, total, size }) {
  /** @type {(to: number, text: string) => Child} */
  const turn = (to, text) => (to < 0 || to >= total ? h("span", { class: "dim" }, text) : h("a", { href: here({ page: to / size }), "data-key": text }, text));
  const range = `${number(first + 1)} to ${number(first + items.length)} of ${number(total)}`;
  return total > size && h("nav", { class: "pager", "aria-label": "Pages" }, turn(first - size, "Previous"), h("span", {}, range), turn(first + size, "Next"));
}
