// Talks to the server. URLs are relative, so the page also works under a proxy's prefix.

/**
 * @typedef {[west: number, south: number, east: number, north: number]} Box
 * @typedef {{id: string, status: string}} Listed
 * @typedef {{dims: string[], shape: number[], dtype: string, units?: string, long_name?: string, series: boolean}} Variable
 * @typedef {object} Dataset
 * @property {string} id
 * @property {Record<string, unknown>} attributes
 * @property {Record<string, Variable>} variables
 * @property {Record<string, string>} omitted
 * @property {{zarr: string, timeseries: string, series: string | null}} urls
 * @typedef {{name: string, size: number, labels: string[] | null}} Dimension
 * @typedef {{bbox: Box, dims: string[], geographic: boolean, flipped: boolean}} Plane
 * @typedef {{dim: string, calendar: string, start: string, end: string}} TimeAxis
 * @typedef {object} Layer What `map.json` says of a variable.
 * @property {Plane | null} plane
 * @property {TimeAxis | null} time
 * @property {Dimension[]} dimensions Those that are not in the plane.
 * @property {Record<string, string[]>} palettes
 * @typedef {object} Series
 * @property {{lat?: number, lon?: number, index: Record<string, number>} | null} [cell]
 * @property {(string | number)[]} time
 * @property {Record<string, (number | null)[]>} values
 */

// Kept for this tab alone, and never put in a URL.
const TOKEN_KEY = "zarrgate-token";

export const hasToken = () => sessionStorage.getItem(TOKEN_KEY) !== null;

/** @type {(token: string) => void} */
export const setToken = (token) => sessionStorage.setItem(TOKEN_KEY, token);

export class Refusal extends Error {
  /**
   * @param {number} status
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** @type {(url: string, signal?: AbortSignal) => Promise<Response>} */
export async function get(url, signal) {
  const headers = new Headers(hasToken() ? { Authorization: `Bearer ${sessionStorage.getItem(TOKEN_KEY)}` } : {});
  const reply = await fetch(url, { headers, signal });
  if (reply.ok) return reply;
  const body = await reply.json().catch(() => ({}));
  throw new Refusal(reply.status, body.error ?? `the server answered ${reply.status} ${reply.statusText}`);
}

/**
 * @template T
 * @param {string} url
 * @param {AbortSignal} [signal]
 * @returns {Promise<T>}
 */
export const getJson = async (url, signal) => (await get(url, signal)).json();

/** @type {(id: string, path?: string, query?: Record<string, string>) => string} */
export function datasetUrl(id, path = "", query = {}) {
  const url = new URL(`datasets/${encodeURIComponent(id)}${path}`, document.baseURI);
  url.search = readable(new URLSearchParams(query));
  return url.href;
}

/**
 * A query string with its commas and colons left as they are.
 * @type {(query: URLSearchParams) => string}
 */
export const readable = (query) => query.toString().replaceAll("%2C", ",").replaceAll("%3A", ":");
