// Follows the server's events, and draws the view that the address names.

import { h, here, number, route, update } from "./dom.js";
import { absorb, fleet } from "./fleet.js";
import { agents, pauses, rollouts } from "./lists.js";
import { matrix } from "./matrix.js";
import { doubtDiff, work } from "./work.js";

const VIEWS = new Map([["", matrix], ["rollouts", rollouts], ["pauses", pauses], ["agents", agents], ["work", work]]);
/** Ages move on even when nothing else does. */
const TICK_MS = 2000;

const [view, tabs, search, link, problem, theme] = ["view", "tabs", "search", "link", "problem", "theme"].map((id) => document.getElementById(id));
let told = false;

function draw() {
  if (!told) return;
  const name = VIEWS.has(route().path[0]) ? route().path[0] : "";
  const tab = (path, text, n) => h("a", { href: `#/${path}`, "aria-current": path === name && "page" }, text, n > 0 && h("span", { class: "count" }, number(n)));
  update(tabs, [tab("", "Fleet"), tab("rollouts", "Rollouts"), tab("pauses", "Pauses", fleet.holds.length), tab("agents", "Agents")]);
  update(view, [...h("div", {}, VIEWS.get(name)(draw)).children]);
}

function navigate() {
  search.value = route().query.get("q") ?? "";
  doubtDiff();
  draw();
  scrollTo(0, 0);
}

function warn(text) {
  problem.hidden = !text;
  problem.textContent = text ? `What you see may be out of date: ${text}` : "";
  link.textContent = text ? "Not live" : "Live";
}

function setTheme(name) {
  document.documentElement.dataset.theme = name;
  theme.textContent = name === "dark" ? "Light" : "Dark";
}

const events = new EventSource("api/events");
events.onmessage = (message) => {
  const event = JSON.parse(message.data);
  absorb(event);
  warn(event.problem);
  link.title = event.hub;
  told = true;
  draw();
};
events.onerror = () => warn("pennant ui does not answer.");

addEventListener("hashchange", navigate);
search.addEventListener("input", () => {
  history.replaceState(null, "", here({ q: search.value }));
  draw();
});
view.addEventListener("click", (event) => {
  if (event.target.id !== "again") return;
  doubtDiff();
  draw();
});
theme.addEventListener("click", () => {
  localStorage.theme = document.documentElement.dataset.theme === "dark" ? "light" : "dark";
  setTheme(localStorage.theme);
});
setTheme(localStorage.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light"));
setInterval(() => document.hidden || draw(), TICK_MS);
navigate();
