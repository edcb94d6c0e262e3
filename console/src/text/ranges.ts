// How far back a rule's page looks.

import type { RuleStatus } from "../api/types";
import { serverNow } from "../state/clock";

export const USUAL_RANGE = "1h";
/** As long as results are kept. */
const LONGEST_RANGE = "14d";
export const RULE_RANGES = ["15m", USUAL_RANGE, "6h", "1d", "7d", LONGEST_RANGE];

const UNIT_MS: Record<string, number> = {
  ms: 1,
  s: 1000,
  m: 60_000,
  h: 3_600_000,
  d: 86_400_000,
  w: 604_800_000,
};

/** The length of a period as the server writes it, such as `1h30m`. */
export const periodMs = (period: string): number =>
  [...period.matchAll(/(\d+)([a-z]+)/g)].reduce(
    (ms, [, count, unit = ""]) => ms + Number(count) * (UNIT_MS[unit] ?? 0),
    0,
  );

/** The shortest range, from the usual one up, that reaches back to an instant; or else the longest. */
export function rangeFrom(instantMs: number): string {
  const neededMs = Math.max(serverNow() - instantMs, periodMs(USUAL_RANGE));
  return RULE_RANGES.find((range) => periodMs(range) >= neededMs) ?? LONGEST_RANGE;
}

/** A range that holds a rule's last whole window, its last result, and the window that a link names. */
export function rangeOf({ window, results: [last] }: RuleStatus, linked = ""): string {
  // A recorded result may have no time.
  if (last && !last.window_start) return LONGEST_RANGE;
  const windowFromMs = serverNow() - 2 * periodMs(window ?? "");
  const startsMs = [last?.window_start ?? "", linked].map(Date.parse).filter((ms) => !isNaN(ms));
  return rangeFrom(Math.min(windowFromMs, ...startsMs));
}
