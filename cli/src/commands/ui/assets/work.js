// One work: its conditions, its objects and its diff.

import { badge, count, found, h, paged, route, table, when } from "./dom.js";
import { fleet, standing } from "./fleet.js";
import { holdTable } from "./lists.js";

const REFRESH_MS = 2000;

/** What has been fetched for the work on show. */
let shown = { key: null };

/** @param {() => void} redraw */
export function work(redraw) {
  const [, cluster, name] = route().path;
  const key = `${cluster}/${name}`;
  if (shown.key !== key) shown = { key, details: {}, diff: {} };
  const { details, diff } = shown;
  if (!(Date.now() - details.at < REFRESH_MS)) load("work", details, true, redraw);
  if (!details.answer) return [h("p", { class: "dim" }, "Loading")];
  if (details.answer.error) return [h("p", { class: "card none" }, details.answer.error)];

  const { conditions, resources, omittedResources, generation, healthy } = details.answer;
  // A diff costs the agent a read of every object, so it is asked for only when it may have changed.
  const drift = conditions.filter((one) => ["Drifted", "Paused"].includes(one.type)).map((one) => one.message);
  const cause = JSON.stringify([generation, drift, fleet.addons.get(name)?.revision, fleet.clusters.get(cluster)?.connected]);
  if (diff.cause !== cause) load("diff", diff, cause, redraw);

  // An Addon's pause names no cluster, and does not hold a hand-written work of its name.
  const generated = fleet.works.get(key)?.revisionDigest;
  const holds = fleet.holds.filter((hold) => (hold.cluster ? hold.cluster === cluster : generated || !cluster) && (hold.work ?? name) === name);
  const condition = (one) => [one.type, one.status, one.reason, when(one.lastTransitionTime), h("span", { class: "prose" }, one.message)];
  const objects = resources.filter((one) => found(one.kind, one.namespace, one.name, one.state, one.message));
  objects.sort((a, b) => (a.state === "Ready") - (b.state === "Ready"));
  const object = (one) => [one.name, one.kind, one.namespace, badge(one.state), h("span", { class: "prose" }, one.message)];
  return [
    h("div", { class: "bar" },
      h("h1", {}, `${name} on ${cluster}`),
      badge(standing(cluster, name)?.state ?? details.answer.state),
      h("span", { class: "dim" }, `generation ${generation}${healthy && `, ${healthy} healthy`}`)),
    holds.length > 0 && holdTable(holds),
    h("div", { class: "bar" }, h("h2", {}, "Diff"), h("button", { id: "again", type: "button" }, "Ask again"), diff.busy && h("span", { class: "dim" }, "asking the agent")),
    differences(diff.answer),
    h("h2", {}, "Conditions"),
    table(["Condition", "Status", "Reason", "Since", "Message"], conditions.map(condition)),
    h("h2", {}, "Objects"),
    paged(["Name", "Kind", "Namespace", "State", "Note"], objects, object, "No object to show."),
    omittedResources > 0 && h("p", { class: "dim" }, `${count(omittedResources, "more object")} not listed in the status.`),
  ];
}

/** Has the diff fetched again when the work is next drawn. */
export function doubtDiff() {
  if (shown.key) shown.diff.cause = null;
}

async function load(what, slot, cause, redraw) {
  if (slot.busy) return;
  Object.assign(slot, { busy: true, cause });
  const path = shown.key.split("/").map(encodeURIComponent).join("/");
  const answer = await fetch(`api/${what}/${path}`).then((response) => response.json()).catch(() => ({ error: "pennant ui does not answer." }));
  Object.assign(slot, { busy: false, answer, at: Date.now() });
  redraw();
}

function differences(answer) {
  if (!answer) return h("p", { class: "card none" }, "No answer yet.");
  if (answer.error) return h("p", { class: "card none" }, `No diff: ${answer.error}`);
  const lines = [...answer.lines.slice(1), ...answer.errors.map((error) => ({ mark: "removed", text: `Not compared: ${error}` }))];
  if (!lines.length) return h("p", { class: "card none" }, "The live objects match the bundle, and no change is waiting.");
  return h("pre", { class: "card diff" }, lines.map(({ mark, text }) => h("span", { class: mark }, `${text}\n`)));
}
