// The rollouts, the pauses, patches and sessions, and the agents.

import { badge, count, found, h, number, paged, when, workLink } from "./dom.js";
import { STATES, byName, fleet, labels, standing } from "./fleet.js";

export function rollouts() {
  const addons = [...fleet.addons.values()].filter((addon) => found(addon.name, addon.state, addon.note));
  addons.sort((a, b) => b.stalled - a.stalled || (a.state === "Ready") - (b.state === "Ready") || byName(a, b));
  return [h("h1", {}, count(addons.length, "Addon")), addons.length ? addons.map(rollout) : h("p", { class: "card none" }, "No Addon to show.")];
}

function rollout(addon) {
  const look = addon.stalled ? "Stalled" : addon.state === "Ready" ? "Ready" : addon.stage ? "Rolling" : "Waiting";
  const stages = (fleet.stages.get(addon.name) ?? []).filter((stage) => stage.clusters.length || stage.name !== "rest");
  return h("section", { class: "card rollout" },
    h("div", { class: "bar" },
      h("h2", {}, addon.name),
      badge(look, addon.state),
      h("span", { class: "dim" }, `revision ${addon.revision}, ${addon.source}`),
      h("strong", { class: "end" }, `${addon.percent}% Ready`)),
    addon.note && h("p", {}, addon.note),
    h("ol", { class: "stages" }, stages.map((one) => stage(addon, one))));
}

function stage(addon, { name, clusters }) {
  const all = clusters.map((cluster) => standing(cluster, addon.name));
  const tally = STATES.map((state) => [state, all.filter((one) => one.state === state).length]).filter(([, n]) => n);
  const ready = all.filter((one) => one.current && one.work.state === "Ready").length;
  const now = name === addon.stage;
  const link = ([state, n]) => h("a", { href: `#/?addon=${addon.name}&state=${state}` }, badge(state, `${number(n)} ${state}`));
  return h("li", { "aria-current": now && "step" },
    h("div", { class: "bar" }, h("h3", {}, name), now && h("span", { class: "dim" }, "current stage"), h("span", { class: "end" }, `${number(ready)} of ${number(all.length)}`)),
    h("progress", { value: ready, max: all.length || 1, "aria-label": `Ready in the stage ${name}` }),
    h("div", { class: "chips" }, tally.map(link)));
}

/** @param {Record<string, string | null>[]} holds */
export function holdTable(holds) {
  const row = (hold) => [
    hold.cluster ?? "all clusters",
    hold.cluster && hold.work ? workLink(hold.cluster, hold.work, hold.work) : (hold.work ?? "all works"),
    badge(hold.type, hold.type === "RenderPause" ? "Render pause" : hold.type),
    hold.on,
    hold.by,
    when(hold.since),
    when(hold.until, "never"),
    h("span", { class: "prose" }, hold.reason),
  ];
  return paged(["Cluster", "Work", "Type", "On", "By", "Since", "Expires", "Reason"], holds, row, "No pause, patch or session to show.");
}

export function pauses() {
  const holds = fleet.holds.filter((hold) => found(hold.cluster, hold.work, hold.type, hold.on, hold.by, hold.reason));
  // The oldest are the likeliest to have been forgotten.
  holds.sort((a, b) => (Date.parse(a.since) || 0) - (Date.parse(b.since) || 0));
  const refused = fleet.sessionsRefused && h("p", { class: "dim" }, "Open sessions are not shown, since you may not list debugsessions.");
  return [h("h1", {}, "Pauses, patches and sessions"), holdTable(holds), refused];
}

export function agents() {
  const clusters = [...fleet.clusters.values()].filter((cluster) => found(cluster.name, cluster.agentVersion, cluster.kubernetesVersion, cluster.note, ...labels(cluster)));
  clusters.sort((a, b) => a.connected - b.connected || byName(a, b));
  const row = (cluster) => [
    [h("a", { href: `#/?q=${cluster.name}` }, cluster.name), h("small", {}, labels(cluster).join(" "))],
    badge(cluster.connected ? "Connected" : "Offline"),
    cluster.connected ? "now" : when(cluster.lastContact, "never"),
    cluster.agentVersion,
    cluster.kubernetesVersion,
    h("span", { class: "prose" }, cluster.note),
  ];
  const connected = clusters.filter((cluster) => cluster.connected).length;
  return [
    h("h1", {}, `${number(connected)} of ${count(clusters.length, "agent")} connected`),
    paged(["Cluster", "Link", "Last contact", "Agent", "Kubernetes", "Note"], clusters, row, "No cluster to show."),
  ];
}
