// One work: what is wrong and what to run, its holds, its diff, its objects and its past.

/** @import { Diff, WorkView } from "../types" */

import { h } from "../element.js";
import { badge, commands, count, none, pager, prose, row, table, when } from "../widgets.js";
import { changeTable } from "./pauses.js";
import { entryTable } from "./timeline.js";

/** @param {WorkView} view */
export function work(view) {
  if (!view.work) return none("There is no such work.");
  const { cluster, name, state, note, paused, offline, next, generation, healthy, applied } = view.work;
  const runs = applied && ["It got ", applied.version && `${applied.version}, `, `revision ${applied.revision}, `, when(applied.since), "."];
  return [
    h("div", { class: "bar" },
      h("h1", {}, `${name} on ${cluster}`),
      badge(state),
      paused && !state.startsWith("Paus") && badge("Paused"),
      h("span", { class: "dim" }, runs, healthy && ` ${healthy} objects are healthy.`)),
    (note || next.length > 0) && h("div", { class: "card summary" }, h("p", {}, note), commands(next)),
    view.changes.length > 0 && changeTable(view.changes),
    generation !== undefined && h("div", { class: offline ? "details stale" : "details" }, details(view)),
    view.events.length > 0 && [h("h2", {}, "Timeline"), entryTable(view.events)],
  ];
}

/** @param {WorkView} view */
function details({ diff, conditions, objects, omittedObjects }) {
  const objectRows = objects.items.map((one) => row([one.name, one.kind, one.namespace, badge(one.state), prose(one.message)]));
  const conditionRows = conditions?.map((one) => row([one.type, one.status, one.reason, when(one.lastTransitionTime), prose(one.message)]));
  return [
    h("div", { class: "bar" }, h("h2", {}, "Diff"), diff && h("span", { class: "dim" }, "as of ", when(diff.at)), h("button", { id: "again", type: "button", "data-key": "again" }, "Ask again")),
    differences(diff),
    h("h2", {}, "Objects"),
    objects.total ? table(["Name", "Kind", "Namespace", "State", "Note"], objectRows) : none(conditions ? "No object to show." : "Loading"),
    pager(objects),
    omittedObjects > 0 && h("p", { class: "dim" }, `${count(omittedObjects, "more object")} not listed in the status.`),
    conditionRows && [h("h2", {}, "Conditions, as last reported"), table(["Condition", "Status", "Reason", "Since", "Message"], conditionRows)],
  ];
}

/** @param {Diff | null} diff */
function differences(diff) {
  if (!diff?.value) return none(diff ? `No diff: ${diff.error}` : "Asking the agent.");
  const errors = diff.value.errors.map((error) => ({ mark: "removed", text: `Not compared: ${error}` }));
  const lines = [...diff.value.lines.slice(1), ...errors];
  if (!lines.length) return none("The live objects match the bundle, and no change is waiting.");
  return h("pre", { class: "card diff" }, lines.map(({ mark, text }) => h("span", { class: mark }, `${text}\n`)));
}
