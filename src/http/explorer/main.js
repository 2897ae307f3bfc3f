// Joins the parts of the explorer: a gesture changes the state, and `update` brings everything in line with it.

import { Refusal, datasetUrl, get, getJson, setToken } from "./api.js";
import { byId, messageOf, rounded, showProblem } from "./dom.js";
import { MapView } from "./map.js";
import { Slider, downloadLink, fillMenu, placeRow, showAbout, variableTitle } from "./panels.js";
import { Plot, valueText } from "./plot.js";
import { Requests } from "./requests.js";
import { MAX_PLACES, parseState, saveState } from "./state.js";
import { ZOOM_STEP } from "./surface.js";
import { firstNoon } from "./times.js";

/**
 * @import {Dataset, Layer, Listed, Series} from "./api.js"
 * @import {Point} from "./state.js"
 * @typedef {{loading: AbortController, cell?: Series["cell"], values?: Float64Array, problem?: string}} Line
 */

const RETRY_MILLISECONDS = 2000;

const state = parseState(location.hash);
export const map = new MapView(byId("map", HTMLCanvasElement), state, { moved: update, picked: addPlace });
export const plot = new Plot(byId("plot", HTMLCanvasElement), state, { moved: update, picked: pickTime });

/** Null while a variable is being opened. @type {Requests | null} */
let requests = null;
let opening = new AbortController();
/** @type {Slider[]} */
let sliders = [];
/** The series on screen, by URL. @type {Map<string, Line>} */
const lines = new Map();
/** The picture last asked for, and the time of the one last received. */
const frame = { url: "", loading: false, time: "" };
let shownPlaces = "";

/** Opens the dataset and variable that the state names, or else the first ones. */
async function open() {
  opening.abort();
  const { signal } = (opening = new AbortController());
  [requests, map.plane, map.picture, frame.url, frame.time] = [null, null, null, "", ""];
  showProblem("");
  try {
    /** @type {{datasets: Listed[]}} */
    const { datasets } = await getJson("datasets", signal);
    byId("login", HTMLElement).hidden = true;
    if (!datasets.length) throw new Error("This server has no datasets.");
    state.dataset ||= (datasets.find(({ status }) => status === "ready") ?? datasets[0]).id;
    fillMenu(
      "dataset",
      datasets.map(({ id }) => [id, id]),
      state.dataset,
    );
    fillMenu("variable", [], "");

    /** @type {Dataset} */
    const dataset = await getJson(datasetUrl(state.dataset), signal);
    const variables = Object.entries(dataset.variables).filter(([, { series, dims }]) => series || dims.length > 1);
    variables.sort(([, a], [, b]) => Number(b.series) - Number(a.series));
    if (!variables.length) throw new Error(`${dataset.id} has no variable that can be mapped or plotted.`);
    const suggested = new URLSearchParams(dataset.urls.series?.split("?")[1]).get("var");
    state.variable ||= suggested ?? variables[0][0];
    fillMenu(
      "variable",
      variables.map(([name, variable]) => [name, variableTitle(name, variable)]),
      state.variable,
    );
    showAbout(dataset);

    /** @type {Layer} */
    const layer = await getJson(datasetUrl(state.dataset, "/map.json", { var: state.variable }), signal);
    showLayer(new Requests(state, dataset, layer));
  } catch (problem) {
    if (signal.aborted) return;
    byId("workspace", HTMLElement).hidden = true;
    report(problem);
    const loading = problem instanceof Refusal && problem.status === 503;
    if (loading) setTimeout(() => signal.aborted || open(), RETRY_MILLISECONDS);
  }
}

/** @param {unknown} problem */
function report(problem) {
  showProblem(problem);
  if (!(problem instanceof Refusal && problem.status === 401)) return;
  byId("login", HTMLElement).hidden = false;
  byId("token", HTMLElement).focus();
}

/** @param {Requests} opened */
function showLayer(opened) {
  const { layer, name, variable } = (requests = opened);
  for (const { name: dim, size } of layer.dimensions) {
    const usual = dim === layer.time?.dim ? firstNoon(layer, size) : 0;
    state.picks.set(dim, Math.min(state.picks.get(dim) ?? usual, size - 1));
  }
  sliders = layer.dimensions.map((dimension) => new Slider(dimension, (index) => pick(dimension.name, index)));
  byId("sliders", HTMLElement).replaceChildren(...sliders.map(({ row }) => row));
  fillMenu(
    "palette",
    Object.keys(layer.palettes).map((palette) => [palette, palette]),
    state.colors.palette,
  );
  byId("min", HTMLInputElement).value = state.colors.min;
  byId("max", HTMLInputElement).value = state.colors.max;
  byId("title", HTMLElement).textContent = variableTitle(name, variable);
  byId("plot-title", HTMLElement).textContent = layer.plane ? "Series" : variableTitle(name, variable);
  document.title = `${name} · ${state.dataset} · zarrgate`;
  byId("workspace", HTMLElement).hidden = false;
  byId("map-panel", HTMLElement).hidden = !layer.plane;
  byId("plot-panel", HTMLElement).hidden = !variable.series;
  map.plane = layer.plane;
  update();
}

/** @type {(dim: string, index: number) => void} */
function pick(dim, index) {
  state.picks.set(dim, index);
  update();
}

/** @param {number} step */
function pickTime(step) {
  if (requests?.layer.time) pick(requests.layer.time.dim, step);
}

/** @param {Point} place */
function addPlace(place) {
  if (state.places.some((known) => known.join() === place.join())) return;
  state.places = [...state.places, place].slice(-MAX_PLACES);
  update();
}

function update() {
  if (!requests) return;
  const timeDim = requests.layer.time?.dim;
  for (const slider of sliders) {
    const { name } = slider.dimension;
    slider.show(state.picks.get(name) ?? 0, name === timeDim ? frame.time.replace("T", " ") : undefined);
  }
  loadFrame(requests);
  const shown = loadLines(requests);
  plot.lines = shown.map(({ values }) => values);
  plot.step = requests.step;
  showPlaces(requests, shown);
  showCommands(requests, shown);
  map.surface.redraw();
  plot.surface.redraw();
  saveState(state);
}

/**
 * One picture is fetched at a time, so a drag goes as fast as the server and builds no queue.
 * @param {Requests} from
 */
async function loadFrame(from) {
  const view = map.visible;
  if (!view || frame.loading || frame.url === from.picture(view)) return;
  [frame.url, frame.loading] = [from.picture(view), true];
  map.surface.canvas.ariaBusy = "true";
  const { signal } = opening;
  try {
    const reply = await get(frame.url, signal);
    const image = await createImageBitmap(await reply.blob());
    signal.throwIfAborted();
    map.picture?.image.close();
    map.picture = { image, bbox: view.bbox };
    frame.time = reply.headers.get("Zarrgate-Time") ?? "";
    showColors(from.layer, reply.headers.get("Zarrgate-Range")?.split(",") ?? []);
    showProblem("");
  } catch (problem) {
    // An older picture would be taken for this one.
    [map.picture, frame.time] = [null, ""];
    if (!signal.aborted) report(problem);
  }
  frame.loading = false;
  map.surface.canvas.ariaBusy = "false";
  update();
}

/** @type {(layer: Layer, range: string[]) => void} */
function showColors({ palettes }, [min, max]) {
  const stops = palettes[byId("palette", HTMLSelectElement).value];
  byId("colorbar", HTMLElement).style.background = `linear-gradient(to right, ${stops.join()})`;
  byId("min", HTMLInputElement).placeholder = min ? rounded(Number(min), 5) : "";
  byId("max", HTMLInputElement).placeholder = max ? rounded(Number(max), 5) : "";
}

/** Starts the series that are newly wanted, and drops those that no longer are. @type {(from: Requests) => Line[]} */
function loadLines(from) {
  const urls = from.places.map((place) => from.series(place, "json"));
  for (const [url, line] of lines) {
    if (urls.includes(url)) continue;
    line.loading.abort();
    lines.delete(url);
  }
  return urls.map((url) => lines.get(url) ?? startLine(from, url));
}

/** @type {(from: Requests, url: string) => Line} */
function startLine({ name, layer }, url) {
  /** @type {Line} */
  const line = { loading: new AbortController() };
  lines.set(url, line);
  const arrived = (/** @type {Series} */ { cell, time, values }) => {
    line.cell = cell;
    line.values = new Float64Array(values[name].map((value) => value ?? NaN));
    plot.setTimes(time, layer.time?.calendar ?? "");
  };
  getJson(url, line.loading.signal)
    .then(arrived)
    .catch((problem) => (line.problem = messageOf(problem)))
    .finally(update);
  return line;
}

/** @type {(from: Requests, shown: Line[]) => void} */
function showPlaces(from, shown) {
  const rows = from.places.map((place, position) => {
    const { cell, values, problem } = shown[position];
    const [lon, lat] = [cell?.lon ?? place?.[0] ?? 0, cell?.lat ?? place?.[1] ?? 0];
    const indices = from
      .indices(place)
      .map((pair) => pair.join(" "))
      .join(", ");
    const remove = () => {
      state.places.splice(position, 1);
      map.surface.canvas.focus();
      update();
    };
    return {
      name: from.layer.plane?.geographic ? `lat ${rounded(lat)}, lon ${rounded(lon)}` : indices || from.name,
      value: problem ?? (values ? valueText(values[from.step]) : "reading…"),
      failed: problem !== undefined,
      url: (/** @type {string} */ format) => from.series(place, format),
      remove: place ? remove : undefined,
    };
  });
  // Rows that have not changed are left alone, so that they keep the keyboard's focus.
  const summary = JSON.stringify([rows, [...lines.keys()]]);
  if (summary !== shownPlaces) byId("places", HTMLElement).replaceChildren(...rows.map(placeRow));
  shownPlaces = summary;
  byId("hint", HTMLElement).hidden = rows.length > 0;
}

/** @type {(from: Requests, shown: Line[]) => void} */
function showCommands(from, shown) {
  const view = map.visible;
  /** @type {[label: string, file: string, url: string][]} */
  const files = view ? [["This map as PNG", "map.png", from.picture(view)]] : [];
  if (view) files.push(["This map as NetCDF", "map.nc", from.subset(view.bbox)]);
  byId("downloads", HTMLElement).replaceChildren(...files.map((file) => downloadLink(...file)));
  /** @type {[file: string, url: string][]} */
  const series = from.places.map((place, position) => [`series${position + 1}.csv`, from.series(place, "csv")]);
  byId("curl", HTMLElement).textContent = from.curlLines([...files.map(([, ...rest]) => rest), ...series]);
  byId("xarray", HTMLElement).textContent = from.xarrayLines(shown.map(({ cell }) => cell?.index));
}

/** @type {(id: string, changed: (value: string) => void) => void} */
function onChange(id, changed) {
  byId(id, HTMLElement).onchange = ({ target }) => changed(/** @type {HTMLInputElement} */ (target).value);
}

onChange("dataset", (dataset) => {
  Object.assign(state, parseState(""), { dataset });
  open();
});
onChange("variable", (variable) => {
  Object.assign(state, { variable, colors: { ...state.colors, min: "", max: "" } });
  open();
});
for (const option of /** @type {const} */ (["min", "max", "palette"])) {
  onChange(option, (value) => {
    state.colors[option] = value;
    update();
  });
}
byId("zoom-in", HTMLElement).onclick = () => map.zoom(ZOOM_STEP, map.surface.centre);
byId("zoom-out", HTMLElement).onclick = () => map.zoom(1 / ZOOM_STEP, map.surface.centre);
byId("zoom-reset", HTMLElement).onclick = () => map.reset();
byId("login", HTMLElement).onsubmit = (event) => {
  event.preventDefault();
  setToken(byId("token", HTMLInputElement).value.trim());
  open();
};
addEventListener("hashchange", () => {
  Object.assign(state, parseState(location.hash));
  open();
});
open();
