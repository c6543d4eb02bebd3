// The cluster-by-addon matrix, under the failures grouped by cause.

import { badge, count, found, h, here, number, paged, route, workLink } from "./dom.js";
import { STATES, byName, fleet, labels, standing } from "./fleet.js";

const MAX_COLUMNS = 40;
const MAX_CAUSES = 6;
const NAMED_CLUSTERS = 5;

export function matrix() {
  const { query } = route();
  const [wanted, addon, cause] = ["state", "addon", "cause"].map((name) => query.get(name));
  const tally = new Map();
  const rows = [];
  for (const [cluster, names] of places()) {
    const about = [cluster.name, ...labels(cluster)];
    let cells = [...names].filter((name) => !addon || name === addon).map((name) => ({ name, cluster, ...standing(cluster.name, name) }));
    cells = cells.filter(({ name, work }) => found(...about, name, work?.note));
    for (const { state } of cells) tally.set(state, (tally.get(state) ?? 0) + 1);
    const picked = cells.filter((cell) => (!wanted || cell.state === wanted) && (!cause || causeOf(cell) === cause));
    if (picked.length || (!wanted && !addon && !cause && found(...about))) {
      const rank = Math.min(cluster.connected ? STATES.length : 1, ...cells.map((cell) => STATES.indexOf(cell.state)));
      rows.push({ name: cluster.name, cluster, cells, picked, rank });
    }
  }
  rows.sort((a, b) => a.rank - b.rank || byName(a, b));

  const all = [...new Set(rows.flatMap((row) => row.cells.map((cell) => cell.name)))];
  const names = all.sort((a, b) => fleet.addons.has(b) - fleet.addons.has(a) || (a < b ? -1 : 1)).slice(0, MAX_COLUMNS);
  const heading = ["Cluster", ...names.map((name) => h("a", { href: here({ addon: name }), title: "Show only this one" }, name))];
  const line = ({ cluster, cells }) => [
    [cluster.name, !cluster.connected && badge("Offline"), h("small", {}, labels(cluster).join(" "))],
    ...names.map((name) => cell(cells.find((cell) => cell.name === name))),
  ];
  const chip = (state) => h("a", { href: here({ state: state === wanted ? null : state }), "aria-current": state === wanted && "true" }, badge(state, `${number(tally.get(state) ?? 0)} ${state}`));
  const none = fleet.clusters.size ? "No cluster matches." : "No clusters yet. Add one with: pennant cluster join NAME --context CONTEXT";
  return [
    h("div", { class: "bar" },
      h("h1", {}, count(rows.length, "cluster")),
      tally.size > 0 && h("span", { class: "dim" }, "Their addons:"),
      h("nav", { class: "chips", "aria-label": "Filter by state" }, STATES.filter((state) => tally.has(state) || state === wanted).map(chip)),
      (wanted || addon || cause) && h("a", { href: here({ state: null, addon: null, cause: null }) }, "Clear filters")),
    failures(rows.flatMap((row) => row.picked)),
    paged(heading, rows, line, none, "matrix"),
    all.length > names.length && h("p", { class: "dim" }, `${count(all.length - names.length, "more work")} not shown. Search for one by name.`),
  ];
}

/** Each cluster, with the names of what it has or is to get. */
function places() {
  const names = new Map([...fleet.clusters.keys()].map((cluster) => [cluster, new Set()]));
  for (const key of [...fleet.works.keys(), ...fleet.selected]) {
    const [cluster, name] = key.split("/");
    names.get(cluster)?.add(name);
  }
  return [...fleet.clusters.values()].map((cluster) => [cluster, names.get(cluster.name)]);
}

function cell(found) {
  if (!found) return h("span", { class: "dim", title: "Not on this cluster" }, "·");
  const { cluster, name, state, work } = found;
  if (!work) return badge(state);
  const link = workLink(cluster.name, name, badge(state), work.patches > 0 && badge("Patch", "Patched"));
  link.title = work.note;
  return link;
}

/** The same words on every cluster that has the same trouble. */
function causeOf({ state, work, name, cluster }) {
  if (state === "Offline") return "The agent is offline";
  if (state !== "Stalled") return null;
  const words = work.note.replace(/ \(and \d+ more\)$/, "").split(/([^\w-]+)/);
  return `${name}: ${words.map((word) => (word === cluster.name ? "CLUSTER" : word)).join("")}`;
}

function failures(cells) {
  const groups = new Map();
  for (const cell of cells) {
    const cause = causeOf(cell);
    if (cause && !groups.has(cause)) groups.set(cause, new Map());
    groups.get(cause)?.set(cell.cluster.name, cell);
  }
  const group = ([cause, members]) => {
    const all = [...members.values()];
    const named = all.slice(0, NAMED_CLUSTERS).map(({ cluster, name, state }) => (state === "Stalled" ? workLink(cluster.name, name, cluster.name) : h("span", {}, cluster.name)));
    const more = all.length > named.length && h("a", { href: here({ cause }) }, `and ${number(all.length - named.length)} more`);
    return h("li", {}, badge(all[0].state, count(all.length, "cluster")), h("div", {}, h("p", {}, cause), h("small", { class: "names" }, named, more)));
  };
  const stalled = [...fleet.addons.values()].filter((addon) => addon.stalled && found(addon.name, addon.note));
  const rollout = (addon) => h("li", {}, badge("Stalled", "Rollout"), h("p", {}, h("a", { href: "#/rollouts" }, addon.name), `: ${addon.note}`));
  const sorted = [...groups].sort(([, a], [, b]) => b.size - a.size);
  const rest = sorted.length > MAX_CAUSES && h("li", { class: "dim" }, `${count(sorted.length - MAX_CAUSES, "rarer cause")} not shown. Search or filter to see them.`);
  return groups.size + stalled.length > 0 && h("ul", { class: "card causes", "aria-label": "Failures by cause" }, stalled.map(rollout), sorted.slice(0, MAX_CAUSES).map(group), rest);
}
