// The fleet as the server has told it, and what follows from that.

export const fleet = {
  clusters: new Map(),
  addons: new Map(),
  /** By "cluster/name". */
  works: new Map(),
  /** Pauses, patches and open sessions. */
  holds: [],
  /** Whether the user may not list sessions. */
  sessionsRefused: false,
  /** By Addon: its stages, each with a name and its clusters. */
  stages: new Map(),
  /** "cluster/name" for each cluster that an Addon selects. */
  selected: new Set(),
};

/** @param {Record<string, any>} event */
export function absorb(event) {
  for (const name of ["clusters", "addons", "works"]) {
    if (event.first) fleet[name].clear();
    for (const [key, row] of Object.entries(event[name])) {
      if (row) fleet[name].set(key, row);
      else fleet[name].delete(key);
    }
  }
  fleet.holds = event.holds ?? fleet.holds;
  fleet.sessionsRefused = event.sessionsRefused;
  if (event.stages) {
    fleet.stages = new Map(Object.entries(event.stages));
    const keys = ([addon, stages]) => stages.flatMap((stage) => stage.clusters.map((cluster) => `${cluster}/${addon}`));
    fleet.selected = new Set([...fleet.stages].flatMap(keys));
  }
}

/** The most pressing first. */
export const STATES = ["Stalled", "Offline", "Paused", "Pausing", "Drifted", "Reconciling", "Removing", "Pending", "Waiting", "Unknown", "Nil", "Ready"];

/**
 * How one addon stands on one cluster.
 * @param {string} cluster
 * @param {string} name
 * @returns {{state: string, work?: Record<string, any>, current: boolean} | null} null if it has no place there
 */
export function standing(cluster, name) {
  const key = `${cluster}/${name}`;
  const [work, selected] = [fleet.works.get(key), fleet.selected.has(key)];
  if (!work && !selected) return null;
  const latest = fleet.addons.get(name)?.revisionDigest;
  const current = Boolean(work) && (!selected || !latest || !work.revisionDigest || work.revisionDigest === latest);
  let state = work?.state ?? "Waiting";
  if (state === "Ready" && !current) state = "Waiting";
  // What an offline agent last said may no longer hold.
  if (!fleet.clusters.get(cluster)?.connected && !["Stalled", "Paused"].includes(state)) state = "Offline";
  return { state, work, current };
}

/** @param {{labels: Record<string, string>}} cluster */
export const labels = (cluster) =>
  Object.entries(cluster.labels).filter(([name]) => name !== "pennant.dev/name").map(([name, value]) => `${name}=${value}`);

const collator = new Intl.Collator("en", { numeric: true });

/** @type {(a: {name: string}, b: {name: string}) => number} */
export const byName = (a, b) => collator.compare(a.name, b.name);
