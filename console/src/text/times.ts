// Instants on the reader's own clock, and calendar days.

import { serverNow } from "../state/clock";

type Instant = string | number;

const two = (part: number): string => String(part).padStart(2, "0");

/** Such as `2026-12-01`. */
export function day(instant: Instant): string {
  const date = new Date(instant);
  return `${date.getFullYear()}-${two(date.getMonth() + 1)}-${two(date.getDate())}`;
}

export function clock(instant: Instant): string {
  const date = new Date(instant);
  return [date.getHours(), date.getMinutes(), date.getSeconds()].map(two).join(":");
}

/** Such as `08:00:00.250`. */
export const preciseClock = (instant: Instant): string =>
  `${clock(instant)}.${String(new Date(instant).getMilliseconds()).padStart(3, "0")}`;

export const dayAndClock = (instant: Instant): string => `${day(instant)} ${clock(instant)}`;

const UNITS = [
  ["d", 86_400],
  ["h", 3_600],
  ["min", 60],
] as const;

/** Such as `5 min ago` or `in 8 h`. */
export function relative(instant: Instant): string {
  const seconds = (serverNow() - new Date(instant).getTime()) / 1000;
  if (Math.abs(seconds) < 5) return "just now";
  const [unit, size] = UNITS.find(([, size]) => Math.abs(seconds) >= size) ?? ["s", 1];
  const length = `${Math.round(Math.abs(seconds) / size)} ${unit}`;
  return seconds > 0 ? `${length} ago` : `in ${length}`;
}

/** `Date` would take 30 February for 2 March. */
export const isDay = (text: string): boolean =>
  /^\d{4}-\d\d-\d\d$/.test(text) && !isNaN(Date.parse(text)) && addDays(text, 0) === text;

export const addDays = (day: string, days: number): string =>
  new Date(Date.parse(day) + days * 86_400_000).toISOString().slice(0, 10);

export const longDay = (day: string): string =>
  new Date(day).toLocaleDateString("en-GB", { dateStyle: "full", timeZone: "UTC" });
