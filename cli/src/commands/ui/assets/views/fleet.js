// The failures by cause, above the matrix of clusters and addons.

/** @import { Child, Failure, FleetView, MatrixRow, Work } from "../types" */

import { h } from "../element.js";
import { here, route, workAt } from "../route.js";
import { badge, commands, count, labelLine, none, number, pager, row, table, when } from "../widgets.js";

/** @param {FleetView} view */
export function fleet(view) {
  const { query } = route();
  const [wanted, addon] = [query.get("state"), query.get("addon")];
  const tally = new Map(view.tally);
  if (wanted && !tally.has(wanted)) tally.set(wanted, 0);
  const chips = [...tally].map(([state, n]) =>
    h("a", { href: here({ state: state === wanted ? null : state }), "aria-current": state === wanted && "true", "data-key": `state ${state}` }, badge(state, `${number(n)} ${state}`)));
  const clear = here({ state: null, addon: null, cause: null, group: null });
  return [
    h("div", { class: "bar" },
      h("h1", {}, count(view.rows.total, "cluster"), addon && ` with ${addon}`),
      tally.size > 0 && !addon && h("span", { class: "dim" }, "Their addons:"),
      h("nav", { class: "chips", "aria-label": "Filter by state" }, chips),
      (wanted || addon || query.has("cause")) && h("a", { href: clear }, "Clear filters")),
    failures(view),
    addon && versions(view),
    view.rows.total ? matrix(view) : none(view.hasClusters ? "No cluster matches." : "No clusters yet. Add one with: pennant cluster join NAME --context CONTEXT"),
    pager(view.rows),
    view.moreColumns > 0 && h("p", { class: "dim" }, `${count(view.moreColumns, "more addon")} not shown. Search for one by name.`),
  ];
}

/** @param {FleetView} view */
function failures({ failures, moreFailures }) {
  const rest = moreFailures > 0 && h("li", { class: "dim" }, `${count(moreFailures, "rarer cause")} not shown. Search or filter to see them.`);
  return failures.length > 0 && h("ul", { class: "card causes", "aria-label": "Failures by cause" }, failures.map(failure), rest);
}

/** @param {Failure} failure */
function failure({ state, name, cause, clusters, count: all, next }) {
  const named = clusters.map((cluster) => h("a", { href: name ? workAt(cluster, name) : `#/agents?q=${cluster}` }, cluster));
  const others = name ? here({ addon: name, cause }) : "#/agents?q=offline";
  const more = all > named.length && h("a", { href: others }, `and ${number(all - named.length)} more`);
  const subject = name && [all ? h("strong", {}, name) : h("a", { href: `#/rollouts?q=${name}` }, h("strong", {}, name)), ": "];
  return h("li", {},
    badge(state, all ? count(all, "cluster") : "Rollout"),
    h("div", {}, h("p", {}, subject, cause), h("div", { class: "bar" }, all > 0 && h("small", { class: "names" }, named, more), commands(next))));
}

/** @param {FleetView} view */
function versions(view) {
  const grouped = route().query.get("group") === "version";
  return view.versions.length > 0 && h("div", { class: "bar" },
    view.versions.map(({ label, clusters }) => h("span", { class: "version" }, `${number(clusters)} on ${label}`)),
    h("a", { href: here({ group: grouped ? null : "version" }), "data-key": "group" }, grouped ? "Show the worst first" : "Group by version"));
}

/** @param {FleetView} view */
function matrix({ columns, rows, versions }) {
  const detailed = route().query.has("addon");
  const names = columns.map((name) => h("a", { href: here({ addon: name }), title: `Show only ${name}`, "data-key": `addon ${name}` }, name));
  const heading = ["Cluster", ...names, ...(detailed ? ["Since", "Note"] : [])];
  /** @type {(one: MatrixRow, n: number) => Child} */
  const line = ({ cluster, labels, connectivity, group, cells }, n) => {
    const size = versions.find(({ label }) => label === group)?.clusters;
    const starts = group && group !== rows.items[n - 1]?.group;
    const name = [h("span", { class: "name", title: cluster }, cluster), connectivity !== "Connected" && badge(connectivity), labelLine(labels)];
    const details = detailed ? [when(cells[0]?.applied?.since), h("span", { class: "prose" }, cells[0]?.note)] : [];
    return [
      starts && h("tr", { class: "group" }, h("th", { scope: "rowgroup", colspan: heading.length }, h("span", {}, group, size ? `: ${count(size, "cluster")}` : ""))),
      row([name, ...cells.map(cell), ...details]),
    ];
  };
  return table(heading, rows.items.map(line), "matrix");
}

/** @param {Work | null} work */
function cell(work) {
  if (!work) return h("span", { class: "dim", title: "Not on this cluster, or filtered out" }, "·");
  const { cluster, name, state, note, paused, patches, applied } = work;
  // The chart's name would crowd its version out of the cell.
  const version = applied?.version?.slice(applied.chart ? applied.chart.name.length + 1 : 0);
  return h("a", { href: workAt(cluster, name), title: note, "data-key": `${cluster}/${name}` },
    badge(state),
    paused && !state.startsWith("Paus") && badge("Paused"),
    Boolean(patches) && badge("Patch", "Patched"),
    applied && h("small", { class: "applied", title: `${applied.version ?? "Applied"} since ${applied.since}` }, version && `${version}, `, `rev ${applied.revision}`));
}
