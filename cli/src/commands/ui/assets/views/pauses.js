// The pauses, patches and open sessions.

/** @import { Change, PausesView } from "../types" */

import { h } from "../element.js";
import { workAt } from "../route.js";
import { badge, commands, none, pager, prose, row, table, when } from "../widgets.js";

/** @param {PausesView} view */
export function pauses({ changes, sessionsRefused }) {
  return [
    h("h1", {}, "Pauses, patches and sessions"),
    changes.total ? changeTable(changes.items) : none("No pause, patch or session to show."),
    pager(changes),
    sessionsRefused && h("p", { class: "dim" }, "Open sessions are not shown, since you may not list debugsessions."),
  ];
}

/** @param {Change[]} changes */
export function changeTable(changes) {
  const rows = changes.map(({ type, cluster, work, on, by, since, until, reason, next }) => row([
    [cluster ?? "all clusters", h("small", {}, cluster && work ? h("a", { href: workAt(cluster, work) }, work) : (work ?? "all works"))],
    [badge(type, type === "RenderPause" ? "Render pause" : type), h("small", {}, on)],
    [by, h("small", {}, when(since))],
    when(until, "never"),
    [prose(reason), commands([next])],
  ]));
  return table(["Where", "What", "By", "Expires", "Reason, and how to end it"], rows);
}
