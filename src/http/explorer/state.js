// What is on screen, kept in the URL's fragment so that a link or a reload restores it.

import { readable } from "./api.js";

/**
 * @import {Box} from "./api.js"
 * @typedef {[x: number, y: number]} Point
 * @typedef {object} State
 * @property {string} dataset
 * @property {string} variable
 * @property {Map<string, number>} picks The index along each dimension that the map does not show.
 * @property {Box | null} view
 * @property {Point[]} places
 * @property {[number, number] | null} steps The first and last step in the plot.
 * @property {Record<"min" | "max" | "palette", string>} colors Empty where the server chooses.
 */

export const MAX_PLACES = 6;
const PICK = "isel.";

/** @type {(text: string | null, count: number) => number[] | null} */
function numbers(text, count) {
  const parsed = (text ?? "").split(",").map(parseFloat);
  return parsed.length === count && parsed.every(Number.isFinite) ? parsed : null;
}

/** @type {(fragment: string) => State} */
export function parseState(fragment) {
  const query = new URLSearchParams(fragment.replace(/^#/, ""));
  const text = (/** @type {string} */ name) => query.get(name) ?? "";
  const view = /** @type {Box | null} */ (numbers(query.get("bbox"), 4));
  const picks = [...query].filter(([name, index]) => name.startsWith(PICK) && /^\d+$/.test(index));
  const places = query.getAll("place").flatMap((place) => {
    const point = /** @type {Point | null} */ (numbers(place, 2));
    return point ? [point] : [];
  });
  return {
    dataset: text("dataset"),
    variable: text("var"),
    picks: new Map(picks.map(([name, index]) => [name.slice(PICK.length), Number(index)])),
    view: view && view[0] < view[2] && view[1] < view[3] ? view : null,
    places: places.slice(0, MAX_PLACES),
    steps: /** @type {[number, number] | null} */ (numbers(query.get("steps"), 2)),
    colors: { min: text("min"), max: text("max"), palette: text("palette") },
  };
}

/** @type {(picks: Iterable<[string, number]>) => Record<string, string>} */
export const pickQuery = (picks) => Object.fromEntries([...picks].map(([dim, index]) => [PICK + dim, String(index)]));

/** @type {(query: Record<string, string>) => Record<string, string>} */
export const withoutBlanks = (query) => Object.fromEntries(Object.entries(query).filter(([, value]) => value));

let pendingSave = 0;

/**
 * Browsers limit how often the URL may change, so a drag is saved when it pauses.
 * @type {(state: State) => void}
 */
export function saveState({ dataset, variable, picks, view, places, steps, colors }) {
  const spans = { bbox: view?.join() ?? "", steps: steps?.join() ?? "" };
  const query = new URLSearchParams(
    withoutBlanks({ dataset, var: variable, ...pickQuery(picks), ...spans, ...colors }),
  );
  for (const place of places) query.append("place", place.join());
  clearTimeout(pendingSave);
  pendingSave = setTimeout(() => history.replaceState(null, "", `#${readable(query)}`), 100);
}
