// The series plot. Where many steps share a column of pixels it draws their range, so no peak is lost and the cost of
// painting follows the canvas's width and not the series' length.

import { rounded } from "./dom.js";
import { Surface, clamp, placeColor, themeColor, ticks } from "./surface.js";
import { partitionPoint, timeTicks, toDays } from "./times.js";

/** @import {Point, State} from "./state.js" */

const MARGIN = { left: 52, right: 12, top: 22, bottom: 22 };

export class Plot {
  /** @type {(string | number)[]} */
  times = [];
  /** @type {Float64Array} */
  days = new Float64Array();
  /** The values of each place, with NaN where they are missing. @type {(Float64Array | undefined)[]} */
  lines = [];
  /** The step that the map shows. */
  step = 0;

  /**
   * @param {HTMLCanvasElement} canvas
   * @param {State} state
   * @param {{moved: () => void, picked: (step: number) => void}} on
   */
  constructor(canvas, state, on) {
    this.state = state;
    this.on = on;
    this.surface = new Surface(canvas, this);
  }

  /** @type {(times: (string | number)[], calendar: string) => void} */
  setTimes(times, calendar) {
    this.times = times;
    this.days = toDays(times, calendar);
  }

  /** The first and last step in view. They have fractions, so that slow drags add up. */
  get #span() {
    const last = this.days.length - 1;
    const [from, to] = (this.state.steps ?? [0, last]).map((step) => clamp(step, 0, last));
    return from < to ? [from, to] : [0, last];
  }

  get #width() {
    return this.surface.size[0] - MARGIN.left - MARGIN.right;
  }

  /** The day at the left edge, and the pixels in a day. */
  get #axis() {
    const { days } = this;
    const [start, end] = this.#span.map((at) => days[at | 0] + (at % 1) * (days[Math.ceil(at)] - days[at | 0]));
    return { start, scale: this.#width / (end - start || 1) };
  }

  /** The step nearest to a position on the canvas. @param {number} left */
  #stepAt(left) {
    const { start, scale } = this.#axis;
    const [day, days] = [start + (left - MARGIN.left) / scale, this.days];
    return partitionPoint(0, days.length - 1, (step) => (days[step] + days[step + 1]) / 2 < day);
  }

  /** @param {number} dx */
  pan(dx) {
    const [from, to] = this.#span;
    this.#look(from - (dx / this.#width) * (to - from), to - from);
  }

  /** @type {(factor: number, around: Point) => void} */
  zoom(factor, [left]) {
    const [from, to] = this.#span;
    const length = Math.min(Math.max((to - from) / factor, 2), this.days.length - 1);
    this.#look(from + (to - from - length) * clamp((left - MARGIN.left) / this.#width, 0, 1), length);
  }

  /** @type {(from: number, length: number) => void} */
  #look(from, length) {
    const first = clamp(from, 0, this.days.length - 1 - length);
    const [start, end] = [first, first + length].map((step) => Number(step.toFixed(3)));
    this.state.steps = length < this.days.length - 1 ? [start, end] : null;
    this.surface.redraw();
    this.on.moved();
  }

  reset() {
    this.#look(0, this.days.length - 1);
  }

  /** @param {Point} pixel */
  pick([left]) {
    if (this.lines.some(Boolean)) this.on.picked(this.#stepAt(left));
  }

  /** @param {CanvasRenderingContext2D} pen */
  draw(pen) {
    if (!this.lines.some(Boolean) || !this.days.length || this.#width <= 0) return;
    const [[width, height], { start, scale }] = [this.surface.size, this.#axis];
    const [first, last] = [Math.floor(this.#span[0]), Math.ceil(this.#span[1])];
    const toLeft = (/** @type {number} */ step) => MARGIN.left + (this.days[step] - start) * scale;
    const outlines = this.lines.map((values) => (values ? outline(values, first, last, toLeft) : []));
    const [low, high] = valueRange(outlines.flat());
    const floor = height - MARGIN.bottom;
    const toTop = (/** @type {number} */ value) => floor - ((value - low) / (high - low)) * (floor - MARGIN.top);

    const [muted, line] = [themeColor("muted"), themeColor("line")];
    pen.textAlign = "right";
    for (const value of ticks(low, high, height / 36)) {
      pen.fillStyle = line;
      pen.fillRect(MARGIN.left, Math.round(toTop(value)), this.#width, 1);
      pen.fillStyle = muted;
      pen.fillText(rounded(value), MARGIN.left - 6, toTop(value) + 4, MARGIN.left - 6);
    }
    pen.textAlign = "center";
    for (const [step, label] of timeTicks(this.times, first, last, this.#width / 85)) {
      pen.fillRect(Math.round(toLeft(step)), floor, 1, 4);
      if (toLeft(step) + pen.measureText(label).width / 2 < width) pen.fillText(label, toLeft(step), height - 5);
    }
    if (this.surface.hover) this.#drawReadout(pen, this.#stepAt(this.surface.hover[0]), toLeft);

    pen.rect(MARGIN.left - 2, 0, this.#width + 4, floor);
    pen.clip();
    outlines.forEach((columns, position) => {
      pen.globalAlpha = position ? 0.7 : 1;
      pen.strokeStyle = pen.fillStyle = placeColor(position);
      drawOutline(pen, columns, toTop);
    });
    pen.fillStyle = themeColor("text");
    pen.fillRect(Math.round(toLeft(this.step)), MARGIN.top, 1, floor);
  }

  /** @type {(pen: CanvasRenderingContext2D, step: number, toLeft: (step: number) => number) => void} */
  #drawReadout(pen, step, toLeft) {
    const values = this.lines.flatMap((values) => (values ? [valueText(values[step])] : []));
    pen.textAlign = "left";
    pen.fillText(`${this.times[step]}   ${values.join("   ")}`, MARGIN.left, 12);
    pen.fillRect(Math.round(toLeft(step)), MARGIN.top, 0.5, this.surface.size[1] - MARGIN.top - MARGIN.bottom);
  }
}

/** @type {(value: number) => string} */
export const valueText = (value) => (Number.isNaN(value) ? "missing" : rounded(value, 7));

/** @typedef {{left: number, first: number, last: number, low: number, high: number, joined: boolean}} Column */

/**
 * The steps gathered by column of pixels. A column is not joined to the one before if a value between is missing.
 * @type {(values: Float64Array, first: number, last: number, toLeft: (step: number) => number) => Column[]}
 */
function outline(values, first, last, toLeft) {
  const columns = [];
  for (let step = first; step <= last;) {
    const left = toLeft(step);
    const end = partitionPoint(step + 1, last + 1, (later) => toLeft(later) < Math.floor(left) + 1);
    let [low, high] = [Infinity, -Infinity];
    for (let at = step; at < end; at++) {
      if (values[at] < low) low = values[at];
      if (values[at] > high) high = values[at];
    }
    const joined = step > first && !Number.isNaN(values[step - 1] + values[step]);
    if (low <= high) columns.push({ left, first: values[step], last: values[end - 1], low, high, joined });
    step = end;
  }
  return columns;
}

/** @type {(pen: CanvasRenderingContext2D, columns: Column[], toTop: (value: number) => number) => void} */
function drawOutline(pen, columns, toTop) {
  pen.lineWidth = 1.25;
  pen.beginPath();
  columns.forEach(({ left, first, low, high, joined }, at) => {
    const before = columns[at - 1];
    // Two neighbouring bars that overlap need no line between them.
    if (joined && (left - before.left > 1.5 || low > before.high || high < before.low)) {
      pen.moveTo(before.left, toTop(before.last));
      pen.lineTo(left, toTop(first));
    }
    if (low < high) pen.fillRect(Math.floor(left), toTop(high) - 0.5, 1, toTop(low) - toTop(high) + 1);
    else pen.fillRect(left - 0.75, toTop(low) - 0.75, 1.5, 1.5);
  });
  pen.stroke();
}

/** The values in view, with some room above and below. @type {(columns: Column[]) => [number, number]} */
function valueRange(columns) {
  if (!columns.length) return [0, 1];
  const low = Math.min(...columns.map((column) => column.low));
  const high = Math.max(...columns.map((column) => column.high));
  const room = (high - low || Math.abs(low) || 1) * 0.04;
  return [low - room, high + room];
}
