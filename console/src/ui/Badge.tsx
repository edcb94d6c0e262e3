import type { VNode } from "preact";
import type { Verdicts } from "../api/types";
import { useIsStale } from "../state/stale";
import { count, NONE } from "../text/numbers";
import { WORST_FIRST } from "../text/rules";

export type Tone = "bad" | "warn" | "good" | "quiet";

/** Every state that the API names, and how alarming it is. */
const TONES = {
  down: "bad",
  error: "bad",
  fail: "bad",
  failing: "bad",
  firing: "bad",
  damaged: "bad",
  catching_up: "warn",
  lagging: "warn",
  paused: "warn",
  pending: "warn",
  sampled: "warn",
  silent: "warn",
  unknown: "warn",
  warn: "warn",
  warning: "warn",
  active: "good",
  exact: "good",
  intact: "good",
  ok: "good",
  pass: "good",
  resolved: "good",
  up: "good",
  gone: "quiet",
  idle: "quiet",
  no_data: "quiet",
  off_hours: "quiet",
} satisfies Record<string, Tone>;

export type State = keyof typeof TONES;

export const toneOf = (state: State): Tone => TONES[state];

/** These say that all is well now, which an old answer cannot vouch for. */
const REASSURING: State[] = ["active", "exact", "idle", "ok", "pass", "up"];

export function Badge({ state, tone }: { state: State; tone?: Tone }): VNode {
  const shown = useIsStale() && REASSURING.includes(state) ? "unknown" : state;
  return <span class={`badge ${tone ?? toneOf(shown)}`}>{shown.replace("_", " ")}</span>;
}

/** How many rules or windows have each verdict. */
export function VerdictCounts({ verdicts }: { verdicts: Verdicts }): VNode {
  const found = WORST_FIRST.filter((verdict) => verdicts[verdict]);
  return (
    <span class="verdicts">
      {found.length === 0 && <span class="muted">{NONE}</span>}
      {found.map((verdict) => (
        <span key={verdict} class={toneOf(verdict)}>
          {count(verdicts[verdict] ?? 0)} {verdict.replace("_", " ")}
        </span>
      ))}
    </span>
  );
}
