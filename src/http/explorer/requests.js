// The requests for what is on screen, as URLs and as lines to paste. Every name is quoted for its language.

import { datasetUrl, hasToken } from "./api.js";
import { pickQuery, withoutBlanks } from "./state.js";

/**
 * @import {Box, Dataset, Layer} from "./api.js"
 * @import {Point, State} from "./state.js"
 */

/** @type {(text: string) => string} */
const shellWord = (text) => `'${text.replaceAll("'", "'\\''")}'`;

/** Strings, and dictionaries of numbers, are spelt in Python as in JSON. */
const python = JSON.stringify;

export class Requests {
  /**
   * @param {State} state
   * @param {Dataset} dataset
   * @param {Layer} layer
   */
  constructor(state, dataset, layer) {
    this.state = state;
    this.dataset = dataset;
    this.layer = layer;
    this.name = state.variable;
    this.variable = dataset.variables[state.variable];
  }

  /** A variable with no map has one series, which needs no place. @returns {(Point | null)[]} */
  get places() {
    if (!this.variable.series) return [];
    return this.layer.plane ? this.state.places : [null];
  }

  get step() {
    return this.state.picks.get(this.layer.time?.dim ?? "") ?? 0;
  }

  /** @type {(options: {withTime: boolean}) => [string, number][]} */
  #picks({ withTime }) {
    const names = this.layer.dimensions.map(({ name }) => name);
    return [...this.state.picks].filter(([dim]) => names.includes(dim) && (withTime || dim !== this.layer.time?.dim));
  }

  /** The indices of a place on a map whose units are cells. @type {(place: Point | null) => [string, number][]} */
  indices(place) {
    const { plane } = this.layer;
    if (!plane || !place || plane.geographic) return [];
    const [column, row] = place.map(Math.floor);
    return [
      [plane.dims[0], plane.flipped ? plane.bbox[3] - 1 - row : row],
      [plane.dims[1], column],
    ];
  }

  /** @type {(path: string, query: Record<string, string>) => string} */
  #url(path, query) {
    return datasetUrl(this.dataset.id, path, { var: this.name, ...withoutBlanks(query) });
  }

  /** @type {(view: {bbox: Box, width: number, height: number}) => string} */
  picture({ bbox, width, height }) {
    const picks = pickQuery(this.#picks({ withTime: true }));
    const frame = { bbox: bbox.join(), width: String(width), height: String(height) };
    return this.#url("/map.png", { ...picks, ...frame, ...this.state.colors });
  }

  /** @type {(place: Point | null, format: string) => string} */
  series(place, format) {
    const [lon, lat] = place && this.layer.plane?.geographic ? place.map(String) : ["", ""];
    const picks = pickQuery([...this.#picks({ withTime: false }), ...this.indices(place)]);
    return this.#url("/series", { lat, lon, ...picks, format });
  }

  /** @type {(bbox: Box) => string} */
  subset(bbox) {
    const area = this.layer.plane?.geographic ? bbox.join() : "";
    return this.#url("/subset", { bbox: area, ...pickQuery(this.#picks({ withTime: true })) });
  }

  /** @param {[file: string, url: string][]} downloads */
  curlLines(downloads) {
    const curl = hasToken() ? 'curl -f -H "Authorization: Bearer $ZARRGATE_TOKEN"' : "curl -f";
    return downloads.map(([file, url]) => `${curl} -o ${file} ${shellWord(url)}`).join("\n");
  }

  /** @param {(Record<string, number> | undefined)[]} cells The indices of each place's cell, where they are known. */
  xarrayLines(cells) {
    const group = this.name.split("/").slice(0, -1).join("/");
    const options = [
      ...(group ? [`group=${python(group)}`] : []),
      ...(hasToken()
        ? ['storage_options={"headers": {"Authorization": "Bearer " + os.environ["ZARRGATE_TOKEN"]}}']
        : []),
    ];
    /** @type {(url: string) => string} */
    const open = (url) => {
      const list = [python(new URL(url, document.baseURI).href), "chunks=None", ...options].join(", ");
      return `xr.open_zarr(${list})[${python(this.name.split("/").at(-1))}]`;
    };
    const others = Object.fromEntries(this.#picks({ withTime: false }));
    const series = cells.flatMap((cell, at) =>
      cell ? [`series${at + 1} = cube.isel(${python({ ...others, ...cell })})`] : [],
    );
    return [
      ...(hasToken() ? ["import os"] : []),
      "import xarray as xr",
      `frame = ${open(this.dataset.urls.zarr)}.isel(${python(Object.fromEntries(this.#picks({ withTime: true })))})`,
      ...(series.length ? [`cube = ${open(this.dataset.urls.timeseries)}`, ...series] : []),
    ].join("\n");
  }
}
