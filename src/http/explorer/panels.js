// The parts of the page that are plain elements: menus, sliders, the list of places, downloads and the description.

import { get, hasToken } from "./api.js";
import { byId, element, showProblem, table } from "./dom.js";
import { placeColor } from "./surface.js";

/** @import {Dataset, Dimension, Variable} from "./api.js" */

/** @type {(id: string, choices: [value: string, label: string][], chosen: string) => void} */
export function fillMenu(id, choices, chosen) {
  const options = choices.map(([value, label]) => element("option", { value, selected: value === chosen }, label));
  byId(id, HTMLSelectElement).replaceChildren(...options);
}

/** @type {(name: string, variable: Variable) => string} */
export const variableTitle = (name, { long_name, units }) =>
  name + (long_name && long_name !== name ? `: ${long_name}` : "") + (units ? ` (${units})` : "");

export class Slider {
  /**
   * @param {Dimension} dimension
   * @param {(index: number) => void} moved
   */
  constructor(dimension, moved) {
    this.dimension = dimension;
    this.input = element("input", { type: "range", max: String(dimension.size - 1), ariaLabel: dimension.name });
    this.input.oninput = () => moved(this.input.valueAsNumber);
    this.output = element("output", {});
    this.row = element("div", { className: "row" }, dimension.name, this.input, this.output);
  }

  /** @type {(index: number, label?: string) => void} */
  show(index, label = this.dimension.labels?.[index] ?? String(index)) {
    this.input.value = String(index);
    this.input.ariaValueText = this.output.value = label;
  }
}

/**
 * A link cannot carry a token, so with one the page fetches the file itself.
 * @type {(label: string, file: string, url: string) => HTMLElement}
 */
export function downloadLink(label, file, url) {
  const link = element("a", { href: url, download: file }, label);
  const save = async () => {
    const href = URL.createObjectURL(await (await get(url)).blob());
    element("a", { href, download: file }).click();
    URL.revokeObjectURL(href);
  };
  link.onclick = (event) => {
    if (!hasToken()) return;
    event.preventDefault();
    save().catch(showProblem);
  };
  return link;
}

/**
 * @param {{name: string, value: string, failed: boolean, url: (format: string) => string, remove?: () => void}} place
 * @param {number} position
 */
export function placeRow({ name, value, failed, url, remove }, position) {
  const swatch = element("span", { className: "swatch" });
  swatch.style.background = placeColor(position);
  const link = (/** @type {string} */ label) =>
    downloadLink(label, `series${position + 1}.${label.toLowerCase()}`, url(label.toLowerCase()));
  return element(
    "li",
    {},
    swatch,
    element("span", { className: "place" }, name),
    element("output", { className: failed ? "failed" : "" }, value),
    link("CSV"),
    link("Parquet"),
    remove ? element("button", { ariaLabel: `Remove ${name}`, onclick: remove }, "×") : "",
  );
}

/** @param {Dataset} dataset */
export function showAbout({ variables, omitted, attributes }) {
  const variableRows = Object.entries(variables).map(([name, variable]) => [
    variableTitle(name, variable),
    variable.dtype,
    variable.dims.map((dim, at) => `${dim} ${variable.shape[at]}`).join(" × "),
  ]);
  const text = (/** @type {unknown} */ value) => (typeof value === "string" ? value : JSON.stringify(value));
  const attributeRows = Object.entries(attributes).map(([name, value]) => [name, text(value)]);
  byId("about", HTMLElement).replaceChildren(
    table(["Variable", "Type", "Dimensions"], variableRows),
    table(["Not served", "Why"], Object.entries(omitted)),
    table(["Attribute", "Value"], attributeRows),
  );
}
