// Small things that stand for one value.

import type { VNode } from "preact";
import { count, UNKNOWN } from "../text/numbers";
import { dayAndClock, relative } from "../text/times";
import type { Tone } from "./Badge";

export function Ago({ at }: { at: string }): VNode {
  return (
    <time dateTime={at} title={dayAndClock(at)}>
      {relative(at)}
    </time>
  );
}

export function Unknown(): VNode {
  return <span class="warn">{UNKNOWN}</span>;
}

/** A count that should be zero: faint if it is, and in a tone if it is not. */
export function Trouble({ value, tone }: { value: number | null; tone?: Tone }): VNode {
  if (value === null) return <Unknown />;
  return <span class={value > 0 ? tone : "faint"}>{count(value)}</span>;
}

export function Sparkline({ values }: { values: number[] }): VNode {
  const [top, last] = [Math.max(1, ...values), Math.max(1, values.length - 1)];
  const line = values.map((value, at) => `${(100 * at) / last},${23 - (21 * value) / top}`).join(" ");
  return (
    <svg class="sparkline" viewBox="0 0 100 24" preserveAspectRatio="none" aria-hidden="true">
      <polygon points={`0,24 ${line} 100,24`} />
      <polyline points={line} />
    </svg>
  );
}

interface MeterProps {
  /** From 0 to 1, as are the marks. */
  share: number;
  tone?: Tone;
  marks?: number[];
}

export function Meter({ share, tone, marks = [] }: MeterProps): VNode {
  const place = (share: number): string => `${100 * Math.min(1, Math.max(0, share))}%`;
  return (
    <span class={`meter ${tone ?? ""}`} aria-hidden="true">
      <span style={{ width: place(share) }} />
      {marks.map((mark) => (
        <i key={mark} style={{ left: place(mark) }} />
      ))}
    </span>
  );
}
