// Each Addon's rollout, stage by stage. The counts are the Addon's own, as kubectl shows them.

/** @import { Addon } from "../types" */

import { h } from "../element.js";
import { fleetWith } from "../route.js";
import { badge, commands, count, none, number } from "../widgets.js";

/** @param {{addons: Addon[]}} view */
export function rollouts({ addons }) {
  return [h("h1", {}, count(addons.length, "Addon")), addons.length ? addons.map(card) : none("No Addon to show.")];
}

/** @param {Addon} addon */
function card(addon) {
  const { name, state, desired, updated, ready, failed, paused, offline } = addon;
  const look = addon.stalled ? "Stalled" : addon.stage && state !== "Unknown" ? "Reconciling" : state;
  const counts = Object.entries({ desired, updated, ready, failed, paused, offline });
  const versions = addon.versions.map(({ label, clusters }) =>
    h("a", { class: "version", href: fleetWith({ addon: name, group: "version" }) }, `${number(clusters)} on ${label}`));
  return h("section", { class: "card rollout" },
    h("div", { class: "bar" },
      h("h2", {}, name),
      badge(look, state),
      h("span", { class: "dim" }, `The latest is revision ${addon.revision}`),
      h("a", { href: `#/timeline?addon=${name}` }, "Timeline"),
      h("span", { class: "end counts" }, counts.map(([what, n]) => h("span", { class: n ? "" : "dim" }, `${number(n)} ${what}`)))),
    versions.length > 0 && h("div", { class: "bar" }, h("span", { class: "dim" }, "Running:"), versions),
    addon.note && h("p", {}, addon.note),
    commands(addon.next),
    h("ol", { class: "stages" }, addon.stages.map((_, n) => stage(addon, n))));
}

/**
 * @param {Addon} addon
 * @param {number} n
 */
function stage(addon, n) {
  const [own, tally] = [addon.stages[n], addon.tallies[n] ?? []];
  if (!own || (own.name === "rest" && !own.desired)) return null;
  const { name, desired, ready } = own;
  const current = name === addon.stage;
  const unseen = ready - (new Map(tally).get("Ready") ?? 0);
  const chips = tally.map(([state, all]) => h("a", { href: fleetWith({ addon: addon.name, state }) }, badge(state, `${number(all)} ${state}`)));
  return h("li", { "aria-current": current && "step" },
    h("div", { class: "bar" },
      h("h3", {}, name),
      current && h("span", { class: "dim" }, "current stage"),
      h("span", { class: "end" }, `${number(ready)} of ${number(desired)} ready with revision ${addon.revision}`)),
    h("progress", { value: ready, max: desired || 1, "aria-label": `Ready in the stage ${name}` }),
    h("div", { class: "chips" }, chips),
    unseen > 0 && addon.state !== "Unknown" && h("small", {}, `The count includes ${number(unseen)} that ${unseen === 1 ? "is" : "are"} paused, drifted or offline, and last reported Ready.`));
}
