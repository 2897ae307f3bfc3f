// Places the server's dates on a number line. `Date` cannot: it has no 30 February, which model calendars do.

/** @import {Layer} from "./api.js" */

const DAY_MILLISECONDS = 86_400_000;
const DAYS_BEFORE_MONTH = [0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334];

/** @type {(year: number, month: number, calendar: string) => number} */
function daysBefore(year, month, calendar) {
  if (calendar === "360_day") return year * 360 + month * 30;
  if (calendar === "noleap") return year * 365 + DAYS_BEFORE_MONTH[month];
  if (calendar === "all_leap") return year * 366 + DAYS_BEFORE_MONTH[month] + Number(month > 1);
  if (calendar === "julian") return year * 365 + Math.floor((year - Number(month < 2)) / 4) + DAYS_BEFORE_MONTH[month];
  return new Date(0).setUTCFullYear(year, month) / DAY_MILLISECONDS;
}

/**
 * Days from an arbitrary midnight to each time. Times that are not ascending dates are placed by their positions.
 * @type {(times: (string | number)[], calendar: string) => Float64Array}
 */
export function toDays(times, calendar) {
  const days = new Float64Array(times.length);
  let [date, midnight] = ["none", 0];
  for (let step = 0; step < times.length; step++) {
    const time = String(times[step]);
    if (!time.startsWith(date)) {
      const fields = /^(-?\d+)-(\d\d)-(\d\d)T/.exec(time) ?? ["none"];
      [date, midnight] = [
        fields[0],
        daysBefore(Number(fields[1]), Number(fields[2]) - 1, calendar) + Number(fields[3]),
      ];
    }
    /** @type {(at: number) => number} */
    const pair = (at) => (time.charCodeAt(date.length + at) - 48) * 10 + time.charCodeAt(date.length + at + 1) - 48;
    days[step] = midnight + (pair(0) * 3600 + pair(3) * 60 + Number(time.slice(date.length + 6))) / 86_400;
    if (!(days[step] > (days[step - 1] ?? -Infinity))) return days.map((_, position) => position);
  }
  return days;
}

/**
 * The step to show first. With several steps a day it is the first local noon, as midnight is blank for radiation.
 * @type {(layer: Layer, steps: number) => number}
 */
export function firstNoon({ time, plane }, steps) {
  if (!time || !plane?.geographic) return 0;
  const [start, end] = toDays([time.start, time.end], time.calendar);
  const interval = (end - start) / (steps - 1);
  const noon = 0.5 - (plane.bbox[0] + plane.bbox[2]) / 720 - start;
  return interval < 1 ? Math.min(Math.round((noon - Math.floor(noon)) / interval), steps - 1) : 0;
}

/**
 * Up to `most` steps that begin a year, or failing that a month, a day and so on, each with its label.
 * @type {(times: (string | number)[], first: number, last: number, most: number) => [number, string][]}
 */
export function timeTicks(times, first, last, most) {
  for (const length of [4, 7, 10, 16, Infinity]) {
    const prefix = (/** @type {number} */ step) => String(times[step]).slice(0, length);
    const starts = [];
    for (let step = first; step <= last;) {
      const current = prefix(step);
      if (step === 0 || prefix(step - 1) !== current) starts.push(step);
      step = partitionPoint(step + 1, last + 1, (later) => prefix(later) === current);
    }
    if (starts.length < 3 && length !== Infinity) continue;
    const stride = Math.ceil(starts.length / Math.max(length > 10 ? most / 1.5 : most, 1));
    return starts.filter((_, at) => at % stride === 0).map((step) => [step, prefix(step).replace("T", " ")]);
  }
  return [];
}

/**
 * The first position in a range at which a test fails, given that it fails for all later ones too.
 * @type {(low: number, high: number, holds: (position: number) => boolean) => number}
 */
export function partitionPoint(low, high, holds) {
  while (low < high) {
    const middle = (low + high) >> 1;
    [low, high] = holds(middle) ? [middle + 1, high] : [low, middle];
  }
  return low;
}
