// The time that a search covers, and the steps that it is counted in.

import { periodMs } from "../../text/ranges";
import { clock, day, dayAndClock } from "../../text/times";

export interface Range {
  /** A period before now such as `15m`, an instant, or `all`. */
  since: string;
  /** An instant, or empty for now. */
  until: string;
}

/** A range as it stands at one moment. */
export interface Span {
  fromMs: number;
  toMs: number;
  stepMs: number;
}

export const ALL_TIME: Range = { since: "all", until: "" };
export const USUAL_RANGE: Range = { since: "1h", until: "" };

export const PRESETS = new Map([
  ["5m", "Last 5 minutes"],
  ["15m", "Last 15 minutes"],
  ["1h", "Last hour"],
  ["6h", "Last 6 hours"],
  ["1d", "Last 24 hours"],
  ["7d", "Last 7 days"],
  ["30d", "Last 30 days"],
  ["all", "All time"],
]);

export const MAX_BARS = 120;
const STEPS_MS = "1ms 5ms 10ms 50ms 100ms 500ms 1s 2s 5s 10s 30s 1m 2m 5m 10m 30m 1h 3h 6h 12h 1d 7d 30d 365d"
  .split(" ")
  .map(periodMs);

const isPeriod = (text: string): boolean => /^([1-9]\d{0,3}[smhdw]){1,4}$/.test(text);
const isInstant = (text: string): boolean => /^\d{4}-\d\d-\d\d/.test(text) && !isNaN(Date.parse(text));

export function isRange({ since, until }: Range): boolean {
  if (!until) return since === ALL_TIME.since || isPeriod(since) || isInstant(since);
  return isInstant(since) && isInstant(until) && Date.parse(since) < Date.parse(until);
}

export const instant = (ms: number): string => new Date(ms).toISOString();

export const between = (fromMs: number, toMs: number): Range => ({
  since: instant(fromMs),
  until: instant(toMs),
});

/** The shortest round step that cuts a length of time into at most `most` parts. */
export const stepFor = (lengthMs: number, most: number): number =>
  STEPS_MS.find((stepMs) => lengthMs / stepMs <= most) ?? Math.ceil(lengthMs / most);

/** The start of the step that holds an instant. Steps start at round times on the reader's clock. */
export function roundDown(ms: number, stepMs: number): number {
  const zoneMs = new Date(ms).getTimezoneOffset() * 60_000;
  return Math.floor((ms - zoneMs) / stepMs) * stepMs + zoneMs;
}

/** A range that runs up to now is widened to whole steps. All time has no span. */
export function spanOf({ since, until }: Range, nowMs: number): Span | undefined {
  if (since === ALL_TIME.since) return undefined;
  const fromMs = isPeriod(since) ? nowMs - periodMs(since) : Date.parse(since);
  const toMs = until ? Date.parse(until) : Math.max(nowMs, fromMs);
  const stepMs = stepFor(toMs - fromMs, MAX_BARS);
  return {
    fromMs: isPeriod(since) ? roundDown(fromMs, stepMs) : fromMs,
    toMs: until ? toMs : roundDown(toMs, stepMs) + stepMs,
    stepMs,
  };
}

export const boundsOf = (span?: Span): { since?: string; until?: string } =>
  span ? between(span.fromMs, span.toMs) : {};

export function describeRange({ since, until }: Range): string {
  if (!isInstant(since)) return PRESETS.get(since) ?? `Last ${since}`;
  const end = !until ? "now" : day(since) === day(until) ? clock(until) : dayAndClock(until);
  return `${dayAndClock(since)} to ${end}`;
}
