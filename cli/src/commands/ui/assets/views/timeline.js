// The hub's Events, latest first.

/** @import { Entry, TimelineView } from "../types" */

import { h } from "../element.js";
import { here, route, workAt } from "../route.js";
import { none, pager, prose, row, table, when } from "../widgets.js";

/** @param {TimelineView} view */
export function timeline({ entries, error }) {
  const addon = route().query.get("addon");
  return [
    h("div", { class: "bar" }, h("h1", {}, "Timeline", addon && ` of ${addon}`), addon && h("a", { href: here({ addon: null }) }, "Show all")),
    entries.total ? entryTable(entries.items) : none(error ? `No timeline: ${error}.` : "Nothing to show. Kubernetes keeps Events for an hour by default."),
    pager(entries),
  ];
}

/** @param {Entry[]} entries */
export function entryTable(entries) {
  const rows = entries.map(({ time, warning, reason, cluster, name, message }) => row([
    [new Date(time).toLocaleTimeString("en-GB"), h("small", {}, when(time))],
    cluster && name ? h("a", { href: workAt(cluster, name) }, `${name} on ${cluster}`) : (name ?? cluster ?? "the hub"),
    h("span", { class: warning ? "bad" : "" }, warning && "! ", reason),
    prose(message),
  ]));
  return table(["Time", "About", "Event", "Message"], rows);
}
