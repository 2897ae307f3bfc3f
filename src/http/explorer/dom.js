// Builds elements. Strings only ever become text nodes, so a name from a file cannot become markup.

/**
 * @template {HTMLElement} T
 * @param {string} id
 * @param {new () => T} type
 * @returns {T}
 */
export function byId(id, type) {
  const found = document.getElementById(id);
  if (found instanceof type) return found;
  throw new Error(`the page has no #${id}`);
}

/**
 * @template {keyof HTMLElementTagNameMap} K
 * @param {K} tag
 * @param {Partial<HTMLElementTagNameMap[K]>} properties
 * @param {(Node | string)[]} children
 * @returns {HTMLElementTagNameMap[K]}
 */
export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/**
 * A table, or nothing if there are no rows.
 * @param {string[]} heads
 * @param {string[][]} rows
 * @returns {Node | string}
 */
export function table(heads, rows) {
  /** @type {(tag: "th" | "td", cells: string[]) => Node} */
  const row = (tag, cells) => element("tr", {}, ...cells.map((cell) => element(tag, {}, cell)));
  return rows.length ? element("table", {}, row("th", heads), ...rows.map((cells) => row("td", cells))) : "";
}

/** @type {(problem: unknown) => string} */
export const messageOf = (problem) => (problem instanceof Error ? problem.message : String(problem));

/** @type {(problem: unknown) => void} */
export function showProblem(problem) {
  byId("problem", HTMLElement).textContent = messageOf(problem);
}

/** @type {(value: number, digits?: number) => string} */
export const rounded = (value, digits = 6) => String(Number(value.toPrecision(digits)));
