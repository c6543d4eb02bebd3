// The view and its filters are in the address, after the #.

/** @returns {{path: string[], query: URLSearchParams}} */
export function route() {
  const [, path = "", query = ""] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/s) ?? [];
  return { path: path.split("/"), query: new URLSearchParams(query) };
}

/**
 * Returns the address of this view with other filters, from its first page.
 * @param {Record<string, string | number | null>} changes
 */
export function here(changes) {
  const { path, query } = route();
  query.delete("page");
  for (const [name, value] of Object.entries(changes)) {
    if (value) query.set(name, String(value));
    else query.delete(name);
  }
  return `#/${path.join("/")}${query.size ? "?" : ""}${query}`;
}

/** @param {Record<string, string>} filters */
export const fleetWith = (filters) => `#/?${new URLSearchParams(filters)}`;

/** @type {(cluster: string, name: string) => string} */
export const workAt = (cluster, name) => `#/work/${cluster}/${name}`;
