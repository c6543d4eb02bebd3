// Draws the view that the address names, and says how current it is.

/** @import { Child, Reply } from "./types" */

import { h, update } from "./element.js";
import { poll } from "./poller.js";
import { here, route } from "./route.js";
import { agents } from "./views/agents.js";
import { fleet } from "./views/fleet.js";
import { pauses } from "./views/pauses.js";
import { rollouts } from "./views/rollouts.js";
import { timeline } from "./views/timeline.js";
import { work } from "./views/work.js";
import { none, number, when } from "./widgets.js";

/** @type {Map<string, {title: string, draw: (body: never) => Child}>} */
const VIEWS = new Map([
  ["", { title: "Fleet", draw: fleet }],
  ["rollouts", { title: "Rollouts", draw: rollouts }],
  ["pauses", { title: "Pauses", draw: pauses }],
  ["agents", { title: "Agents", draw: agents }],
  ["timeline", { title: "Timeline", draw: timeline }],
  ["work", { title: "", draw: work }],
]);
const LINK_WORDS = { Running: "Live", Stopped: "No hub", Unreachable: "Not live", Unknown: "Hub unknown" };
/** A tab that was hidden for longer than this may show what is no longer true. */
const STALE_MS = 5000;

/** @param {string} id */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
const [view, tabs, link, problem, theme] = [byId("view"), byId("tabs"), byId("link"), byId("problem"), byId("theme")];
const search = /** @type {HTMLInputElement} */ (byId("search"));

/** When the last reply came, and the time that its statuses were as of. */
let last = { at: Date.now(), asOf: "" };
let shownPath = "";
let diffsAsked = 0;

const viewName = () => [route().path[0] ?? ""].find((name) => VIEWS.has(name)) ?? "";

function params() {
  const { path: [, cluster = "", addon = ""], query } = route();
  query.set("view", viewName());
  if (viewName() === "work") Object.entries({ cluster, addon, again: String(diffsAsked) }).forEach(([name, value]) => query.set(name, value));
  return query;
}

/** @param {Reply} reply */
function draw(reply) {
  const { path, query } = route();
  const name = viewName();
  /** @type {Record<string, number>} */
  const counts = { "": reply.failures, pauses: reply.pauses };
  update(tabs, [...VIEWS].filter(([, { title }]) => title).map(([to, { title }]) =>
    h("a", { href: `#/${to}`, "aria-current": to === name && "page" }, title, Boolean(counts[to]) && h("span", { class: to ? "count" : "count alarm" }, number(counts[to] ?? 0)))));
  const content = reply.body ? VIEWS.get(name)?.draw(/** @type {never} */ (reply.body)) : none("Loading");
  update(view, content);
  if (shownPath !== path.join("/")) scrollTo(0, 0);
  shownPath = path.join("/");

  const subject = name === "work" ? `${path[2]} on ${path[1]}` : VIEWS.get(name)?.title;
  const filters = ["addon", "state", "q"].map((filter) => query.get(filter));
  document.title = [subject, ...filters, "Pennant"].filter(Boolean).join(" · ");
  last = { at: Date.now(), asOf: reply.hub.asOf ?? new Date().toISOString() };
  link.title = reply.server;
  report(LINK_WORDS[reply.hub.state], reply.notice, reply.hub.state === "Unknown" ? "note" : "");
}

/**
 * @param {string} word
 * @param {Child} notice
 * @param {string} kind
 */
function report(word, notice, kind) {
  link.textContent = word;
  problem.hidden = !notice;
  problem.className = kind;
  update(problem, notice);
  document.body.classList.toggle("stale", Boolean(notice) && !kind);
}

/** @param {string} cause */
function fail(cause) {
  const time = last.asOf.replace(/\.\d+/, "");
  report("Not live", [cause, last.asOf && [` What you see is as of ${time}, `, when(time), "."]], "");
}

/** @param {string} name */
function setTheme(name) {
  document.documentElement.dataset.theme = name;
  theme.textContent = name === "dark" ? "Light" : "Dark";
}

/** @param {HTMLElement} button */
async function copy(button) {
  getSelection()?.selectAllChildren(button);
  // The text is selected either way, so it can be copied by hand if the browser refuses.
  await navigator.clipboard.writeText(button.textContent ?? "").then(() => button.classList.add("copied"), () => {});
}

const ask = poll(params, draw, fail);

function navigate() {
  search.value = route().query.get("q") ?? "";
  ask();
}

addEventListener("hashchange", navigate);
document.addEventListener("visibilitychange", () => {
  if (Date.now() - last.at > STALE_MS) fail("Catching up.");
});
search.addEventListener("input", () => {
  history.replaceState(null, "", here({ q: search.value }));
  ask();
});
view.addEventListener("click", ({ target }) => {
  if (!(target instanceof HTMLElement)) return;
  if (target.matches(".command")) copy(target);
  if (target.id !== "again") return;
  diffsAsked += 1;
  ask();
});
theme.addEventListener("click", () => {
  localStorage.theme = document.documentElement.dataset.theme === "dark" ? "light" : "dark";
  setTheme(localStorage.theme);
});
setTheme(localStorage.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light"));
navigate();
