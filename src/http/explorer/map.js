// The map: the last picture from the server, moved and scaled until a newer one arrives.

import { rounded } from "./dom.js";
import { Surface, clamp, placeColor, themeColor, ticks } from "./surface.js";

/**
 * @import {Box, Plane} from "./api.js"
 * @import {Point, State} from "./state.js"
 */

const MAX_PICTURE_SIDE = 2048;
const MAX_ZOOM = 4096;

/** Five decimals of a degree are about a metre. @type {(value: number) => number} */
const trimmed = (value) => Number(value.toFixed(5));

export class MapView {
  /** @type {Plane | null} */
  plane = null;
  /** @type {{image: ImageBitmap, bbox: Box} | null} */
  picture = null;

  /**
   * @param {HTMLCanvasElement} canvas
   * @param {State} state
   * @param {{moved: () => void, picked: (place: Point) => void}} on
   */
  constructor(canvas, state, on) {
    this.state = state;
    this.on = on;
    this.surface = new Surface(canvas, this);
  }

  /** The centre of the view, and the pixels in a unit of x and of y. The view is fitted inside the canvas. */
  get #camera() {
    const whole = this.plane?.bbox ?? [0, 0, 1, 1];
    const [west, south, east, north] = this.state.view ?? whole;
    const [width, height] = this.surface.size;
    // Away from the equator a degree of longitude is shorter than one of latitude.
    const narrowing = this.plane?.geographic ? Math.max(Math.cos(((whole[1] + whole[3]) * Math.PI) / 360), 0.25) : 1;
    const yScale = Math.min(width / ((east - west) * narrowing), height / (north - south));
    return { x: (west + east) / 2, y: (south + north) / 2, xScale: yScale * narrowing, yScale };
  }

  /** @type {(place: Point) => Point} */
  toScreen = ([placeX, placeY]) => {
    const [{ x, y, xScale, yScale }, centre] = [this.#camera, this.surface.centre];
    return [centre[0] + (placeX - x) * xScale, centre[1] - (placeY - y) * yScale];
  };

  /** @type {(pixel: Point) => Point} */
  toPlace = ([left, top]) => {
    const [{ x, y, xScale, yScale }, centre] = [this.#camera, this.surface.centre];
    return [x + (left - centre[0]) / xScale, y - (top - centre[1]) / yScale];
  };

  /** @returns {Box} */
  get #window() {
    const [width, height] = this.surface.size;
    return [...this.toPlace([0, height]), ...this.toPlace([width, 0])];
  }

  /** The part of the data that is on screen, and its size in device pixels. */
  get visible() {
    if (!this.plane) return null;
    const whole = this.plane.bbox;
    const inside = this.#window.map((edge, side) => trimmed(clamp(edge, whole[side % 2], whole[(side % 2) + 2])));
    const [west, south, east, north] = inside;
    const { xScale, yScale } = this.#camera;
    const [width, height] = [(east - west) * xScale, (north - south) * yScale].map((length) =>
      Math.min(Math.ceil(length * devicePixelRatio), MAX_PICTURE_SIDE),
    );
    return width > 0 && height > 0 ? { bbox: /** @type {Box} */ (inside), width, height } : null;
  }

  /** @type {(dx: number, dy: number) => void} */
  pan(dx, dy) {
    const [left, top] = this.surface.centre;
    this.#look(this.toPlace([left - dx, top - dy]), 1);
  }

  /** @type {(factor: number, around: Point) => void} */
  zoom(factor, [left, top]) {
    if (!this.plane) return;
    const [whole, view] = [this.plane.bbox, this.state.view ?? this.plane.bbox];
    const zoomed = (whole[2] - whole[0]) / (view[2] - view[0]);
    const allowed = clamp(zoomed * factor, 0.5, MAX_ZOOM) / zoomed;
    const centre = this.surface.centre;
    this.#look(this.toPlace([left + (centre[0] - left) / allowed, top + (centre[1] - top) / allowed]), allowed);
  }

  /** The centre stays over the data, so the map cannot be lost. @type {(centre: Point, factor: number) => void} */
  #look(centre, factor) {
    if (!this.plane) return;
    const [whole, view] = [this.plane.bbox, this.state.view ?? this.plane.bbox];
    const [x, y] = centre.map((value, axis) => clamp(value, whole[axis], whole[axis + 2]));
    const [dx, dy] = [0, 1].map((axis) => (view[axis + 2] - view[axis]) / factor / 2);
    this.state.view = /** @type {Box} */ ([x - dx, y - dy, x + dx, y + dy].map(trimmed));
    this.resized();
  }

  reset() {
    this.state.view = null;
    this.resized();
  }

  resized() {
    this.surface.redraw();
    if (this.plane) this.on.moved();
  }

  /** @param {Point} pixel */
  pick(pixel) {
    const [[x, y], bbox] = [this.toPlace(pixel), this.plane?.bbox];
    if (bbox && x > bbox[0] && y > bbox[1] && x < bbox[2] && y < bbox[3]) this.on.picked([trimmed(x), trimmed(y)]);
  }

  /** @param {CanvasRenderingContext2D} pen */
  draw(pen) {
    if (!this.plane) return;
    if (this.picture) {
      const [west, south, east, north] = this.picture.bbox;
      const [[left, top], [right, bottom]] = [this.toScreen([west, north]), this.toScreen([east, south])];
      pen.imageSmoothingEnabled = false;
      pen.drawImage(this.picture.image, left, top, right - left, bottom - top);
    }
    if (this.plane.geographic) this.#drawGraticule(pen);
    pen.lineWidth = 2;
    this.state.places.forEach((place, position) => ring(pen, this.toScreen(place), placeColor(position)));
    if (this.surface.canvas.matches(":focus-visible")) ring(pen, this.surface.centre, "#0008");
  }

  /** @param {CanvasRenderingContext2D} pen */
  #drawGraticule(pen) {
    const [[west, south, east, north], [width, height]] = [this.#window, this.surface.size];
    /** @type {(degrees: number, signs: string, left: number, top: number) => void} */
    const label = (degrees, signs, left, top) => {
      const text = `${rounded(Math.abs(degrees))}°${signs[Number(degrees < 0)]}`;
      Object.assign(pen, { fillStyle: themeColor("text"), strokeStyle: themeColor("page"), lineJoin: "round" });
      pen.lineWidth = 3;
      pen.strokeText(text, left + 4, top - 4);
      pen.fillText(text, left + 4, top - 4);
      pen.fillStyle = "#8884";
    };
    for (const lon of ticks(west, east, width / 80)) {
      const [left] = this.toScreen([lon, 0]);
      label(lon - 360 * Math.round(lon / 360), "EW", left, height);
      pen.fillRect(left, 0, 1, height);
    }
    for (const lat of ticks(south, north, height / 60).filter((lat) => Math.abs(lat) <= 90)) {
      const [, top] = this.toScreen([0, lat]);
      if (top > height - 20) continue;
      label(lat, "NS", 0, top);
      pen.fillRect(0, top, width, 1);
    }
  }
}

/** @type {(pen: CanvasRenderingContext2D, at: Point, color: string) => void} */
function ring(pen, [left, top], color) {
  Object.assign(pen, { fillStyle: color, strokeStyle: "#fff" });
  pen.beginPath();
  pen.arc(left, top, 6, 0, 2 * Math.PI);
  pen.fill();
  pen.stroke();
}
