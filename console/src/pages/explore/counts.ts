// Counting all of a search's events over time.

import { gather, search } from "../../api/rows";
import { sum } from "../../text/numbers";
import type { Bars } from "../../ui/chart/Histogram";
import type { Run } from "./hits";
import { boundsOf, MAX_BARS, roundDown, type Span, spanOf, stepFor } from "./range";

/** The server allows 2,000, and rounding the start down may add one. */
const MAX_STEPS = 1_999;
const FEWEST_BARS = 20;
const ALL_TIME_MS = [Date.UTC(1900, 0), Date.UTC(2200, 0)] as const;

async function count({ query, streams }: Run, span: Span, signal: AbortSignal): Promise<Bars> {
  const summary = { histogram: { step_ms: span.stepMs } };
  const { rows } = await gather(search({ query, streams, ...boundsOf(span), summary }, signal));
  return { fromMs: span.fromMs, stepMs: span.stepMs, counts: rows.map(([, count]) => Number(count)) };
}

/** The server counts between two instants, so all time is counted coarsely, and then again where the events are. */
async function countAllTime(run: Run, signal: AbortSignal): Promise<Bars> {
  let [fromMs, toMs]: readonly [number, number] = ALL_TIME_MS;
  for (;;) {
    const stepMs = Math.max(1000, stepFor(toMs - fromMs, MAX_STEPS));
    const bars = await count(run, { fromMs: roundDown(fromMs, stepMs), toMs, stepMs }, signal);
    const [first, end] = [bars.counts.findIndex(Boolean), bars.counts.findLastIndex(Boolean) + 1];
    if (first < 0) return { ...bars, counts: [] };
    [fromMs, toMs] = [bars.fromMs + first * stepMs, bars.fromMs + end * stepMs];
    if (end - first >= FEWEST_BARS || stepMs === 1000) {
      return coarsen({ fromMs, stepMs, counts: bars.counts.slice(first, end) });
    }
  }
}

/** Joins neighbours until there are few enough to draw. */
function coarsen({ fromMs, stepMs, counts }: Bars): Bars {
  const joined = Math.ceil(stepFor(counts.length * stepMs, MAX_BARS) / stepMs);
  const length = Math.ceil(counts.length / joined);
  const sums = Array.from({ length }, (_, at) => sum(counts.slice(at * joined, (at + 1) * joined)));
  return { fromMs, stepMs: stepMs * joined, counts: sums };
}

export function countOverTime(run: Run, signal: AbortSignal): Promise<Bars> {
  const span = spanOf(run.range, Date.now());
  return span ? count(run, span, signal) : countAllTime(run, signal);
}
