// The JSON that the server's `views` module builds.

export type Child = Node | string | number | null | undefined | false | Child[];

export interface Reply {
  server: string;
  hub: { state: "Running" | "Stopped" | "Unreachable" | "Unknown"; asOf?: string | null };
  notice: string | null;
  failures: number;
  pauses: number;
  /** One of the views below. It is null while the server has yet to fetch it. */
  body: unknown;
}

export interface Page<T> {
  items: T[];
  first: number;
  total: number;
  size: number;
}

export type Tally = [state: string, count: number][];

export interface Work {
  cluster: string;
  name: string;
  state: string;
  note: string;
  paused: boolean;
  offline: boolean;
  next: string[];
  /** A work that the Addon has yet to make has none of the rest. */
  generation?: number;
  healthy?: string;
  patches?: number;
  applied?: { revision: number; version?: string; chart?: { name: string }; since: string } | null;
}

export interface Version {
  label: string;
  clusters: number;
}

export interface Failure {
  state: string;
  name: string | null;
  cause: string;
  clusters: string[];
  count: number;
  next: string[];
}

export interface MatrixRow {
  cluster: string;
  labels: string;
  connectivity: string;
  group: string | null;
  cells: (Work | null)[];
}

export interface FleetView {
  hasClusters: boolean;
  tally: Tally;
  failures: Failure[];
  moreFailures: number;
  columns: string[];
  moreColumns: number;
  versions: Version[];
  rows: Page<MatrixRow>;
}

export interface Addon {
  name: string;
  revision: number;
  source: string;
  state: string;
  stalled: boolean;
  stage: string;
  note: string;
  desired: number;
  updated: number;
  ready: number;
  failed: number;
  paused: number;
  offline: number;
  percent: number;
  stages: { name: string; desired: number; ready: number }[];
  /** One for each stage. */
  tallies: Tally[];
  versions: Version[];
  next: string[];
}

export interface Change {
  type: string;
  cluster: string | null;
  work: string | null;
  on: string;
  by: string | null;
  reason: string | null;
  since: string | null;
  until: string | null;
  next: string | null;
}

export interface PausesView {
  changes: Page<Change>;
  sessionsRefused: boolean;
}

export interface Agent {
  cluster: { name: string; lastContact: string | null; agentVersion: string; kubernetesVersion: string; note: string };
  labels: string;
  state: string;
  next: string[];
}

export interface AgentsView {
  rows: Page<Agent>;
  /** It is null while the statuses are out of date. */
  connected: number | null;
}

export interface Entry {
  time: string;
  warning: boolean;
  reason: string;
  cluster: string | null;
  name: string | null;
  message: string;
}

export interface TimelineView {
  entries: Page<Entry>;
  error: string | null;
}

export interface Diff {
  at: string;
  value: { lines: { mark: string; text: string }[]; errors: string[] } | null;
  error: string | null;
}

export interface WorkView {
  work: Work | null;
  changes: Change[];
  events: Entry[];
  conditions: { type: string; status: string; reason: string; message: string; lastTransitionTime?: string }[] | null;
  objects: Page<{ kind: string; namespace?: string; name: string; state: string; message?: string }>;
  omittedObjects: number;
  diff: Diff | null;
}
