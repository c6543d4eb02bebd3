// Asks the server for the view, for as long as the tab is visible.

/** @import { Reply } from "./types" */

const INTERVAL_MS = 1000;
const TIMEOUT_MS = 8000;

/**
 * Returns a function that asks again at once.
 * @param {() => URLSearchParams} params
 * @param {(reply: Reply) => void} onReply
 * @param {(problem: string) => void} onFailure
 */
export function poll(params, onReply, onFailure) {
  let [current, timer] = [new AbortController(), 0];

  async function ask() {
    current.abort();
    clearTimeout(timer);
    const own = (current = new AbortController());
    const outcome = await request(params(), AbortSignal.any([own.signal, AbortSignal.timeout(TIMEOUT_MS)]));
    // The reply may be for a view that is no longer shown.
    if (own.signal.aborted) return;
    if (!document.hidden) timer = setTimeout(ask, INTERVAL_MS);
    if (typeof outcome === "string") onFailure(outcome);
    else onReply(outcome);
  }

  document.addEventListener("visibilitychange", () => document.hidden || ask());
  return ask;
}

/**
 * @param {URLSearchParams} params
 * @param {AbortSignal} signal
 * @returns {Promise<Reply | string>}
 */
async function request(params, signal) {
  try {
    const response = await fetch(`view?${params}`, { signal });
    if (response.status === 401) return "pennant ui has started again. Open the address that it printed.";
    return response.ok ? await response.json() : `pennant ui answers ${response.status}.`;
  } catch {
    return "pennant ui does not answer.";
  }
}
