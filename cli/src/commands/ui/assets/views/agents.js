// The clusters and their agents.

/** @import { AgentsView } from "../types" */

import { h } from "../element.js";
import { fleetWith } from "../route.js";
import { badge, commands, count, labelLine, none, number, pager, prose, row, table, when } from "../widgets.js";

/** @param {AgentsView} view */
export function agents({ rows, connected }) {
  const lines = rows.items.map(({ cluster, labels, state, next }) => row([
    [h("a", { href: fleetWith({ q: cluster.name }) }, cluster.name), labelLine(labels)],
    [badge(state), cluster.lastContact && h("small", {}, "last contact ", when(cluster.lastContact))],
    cluster.agentVersion,
    cluster.kubernetesVersion,
    [prose(cluster.note), commands(next)],
  ]));
  const all = count(rows.total, "agent");
  return [
    h("h1", {}, connected === null ? `${all}, none known to be connected` : `${number(connected)} of ${all} connected`),
    rows.total ? table(["Cluster", "Link", "Agent", "Kubernetes", "Note"], lines) : none("No cluster to show."),
    pager(rows),
  ];
}
