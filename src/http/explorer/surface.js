// A canvas that follows its size and the colour scheme, and turns mouse, touch and keys into four gestures.

/** @import {Point} from "./state.js" */

const CLICK_SLOP_PIXELS = 5;
const KEY_PAN_PIXELS = 40;
export const ZOOM_STEP = 1.5;

/**
 * Positions are in CSS pixels from the top left corner.
 * @typedef {object} Subject
 * @property {(pen: CanvasRenderingContext2D) => void} draw
 * @property {(dx: number, dy: number) => void} pan
 * @property {(factor: number, around: Point) => void} zoom
 * @property {(at: Point) => void} pick
 * @property {() => void} reset
 * @property {() => void} [resized]
 */

/** @type {(name: string) => string} */
export const themeColor = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);

/** @type {(position: number) => string} */
export const placeColor = (position) => themeColor("places").split(",")[position].trim();

/** @type {(value: number, low: number, high: number) => number} */
export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

/**
 * About `count` round numbers between two others.
 * @type {(low: number, high: number, count: number) => number[]}
 */
export function ticks(low, high, count) {
  const rough = (high - low) / Math.max(count, 1);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * ([1, 2, 5].find((factor) => factor * power >= rough) ?? 10);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, at) => (first + at) * step);
}

export class Surface {
  /** @type {Map<number, Point>} */
  #pointers = new Map();
  #travelled = 0;
  #frame = 0;
  /** Where the mouse is, if it is over the canvas. @type {Point | null} */
  hover = null;

  /**
   * @param {HTMLCanvasElement} canvas
   * @param {Subject} subject
   */
  constructor(canvas, subject) {
    this.canvas = canvas;
    this.subject = subject;
    new ResizeObserver(() => {
      subject.resized?.();
      this.redraw();
    }).observe(canvas);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.redraw());
    canvas.onfocus = canvas.onblur = () => this.redraw();
    canvas.onkeydown = (event) => this.#press(event);
    canvas.onpointerdown = (event) => {
      if (event.button !== 0) return;
      canvas.setPointerCapture(event.pointerId);
      this.#travelled = this.#pointers.size ? Infinity : 0;
      this.#pointers.set(event.pointerId, [event.offsetX, event.offsetY]);
    };
    canvas.onpointermove = (event) => this.#move(event);
    canvas.onpointerup = (event) => {
      const clicked = this.#pointers.delete(event.pointerId) && this.#travelled < CLICK_SLOP_PIXELS;
      if (clicked) subject.pick([event.offsetX, event.offsetY]);
    };
    canvas.onpointercancel = canvas.onpointerleave = (event) => {
      this.#pointers.delete(event.pointerId);
      this.hover = null;
      this.redraw();
    };
    canvas.onwheel = (event) => {
      event.preventDefault();
      subject.zoom(ZOOM_STEP ** clamp(-event.deltaY / 100, -1, 1), [event.offsetX, event.offsetY]);
    };
  }

  /** @returns {Point} */
  get size() {
    return [this.canvas.clientWidth, this.canvas.clientHeight];
  }

  /** @returns {Point} */
  get centre() {
    return [this.size[0] / 2, this.size[1] / 2];
  }

  /** Draws in the next frame, however often it is called before then. */
  redraw() {
    this.#frame ||= requestAnimationFrame(() => {
      this.#frame = 0;
      [this.canvas.width, this.canvas.height] = this.size.map((length) => Math.round(length * devicePixelRatio));
      const pen = this.canvas.getContext("2d");
      if (!pen) return;
      pen.scale(devicePixelRatio, devicePixelRatio);
      pen.font = "11px system-ui, sans-serif";
      this.subject.draw(pen);
    });
  }

  /** @param {PointerEvent} event */
  #move({ pointerId, offsetX: x, offsetY: y }) {
    const before = this.#pointers.get(pointerId);
    this.hover = [x, y];
    this.redraw();
    if (!before) return;
    this.#pointers.set(pointerId, [x, y]);
    this.#travelled += Math.hypot(x - before[0], y - before[1]);
    const other = [...this.#pointers].find(([id]) => id !== pointerId)?.[1];
    if (other) {
      const reach = (/** @type {Point} */ from) => Math.max(Math.hypot(from[0] - other[0], from[1] - other[1]), 1);
      this.subject.zoom(reach([x, y]) / reach(before), other);
    } else if (this.#travelled >= CLICK_SLOP_PIXELS) {
      this.subject.pan(x - before[0], y - before[1]);
    }
  }

  /** @param {KeyboardEvent} event */
  #press(event) {
    const { subject, centre } = this;
    const pixels = event.shiftKey ? KEY_PAN_PIXELS / 10 : KEY_PAN_PIXELS;
    /** @type {Record<string, (() => void) | undefined>} */
    const actions = {
      ArrowLeft: () => subject.pan(pixels, 0),
      ArrowRight: () => subject.pan(-pixels, 0),
      ArrowUp: () => subject.pan(0, pixels),
      ArrowDown: () => subject.pan(0, -pixels),
      "+": () => subject.zoom(ZOOM_STEP, centre),
      "=": () => subject.zoom(ZOOM_STEP, centre),
      "-": () => subject.zoom(1 / ZOOM_STEP, centre),
      Home: () => subject.reset(),
      Enter: () => subject.pick(centre),
    };
    const action = actions[event.key];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  }
}
