import type { VNode } from "preact";
import type { Live } from "../../state/live";
import { counted, duration, sum } from "../../text/numbers";
import { Button } from "../../ui/Button";
import { type Bars, Histogram } from "../../ui/chart/Histogram";
import { Loaded } from "../../ui/States";
import { between, type Range } from "./range";
import { change } from "./view";

/** How many events match, and when. */
export function Timeline({ counts, range }: { counts: Live<Bars>; range: Range }): VNode {
  const { data: bars, isOutdated } = counts;
  const [sinceMs, untilMs] = [Date.parse(range.since), Date.parse(range.until)];

  // The last bar may reach past the range's end.
  const narrow = (fromMs: number, toMs: number): void =>
    change({ range: between(fromMs, untilMs > fromMs ? Math.min(toMs, untilMs) : toMs) });
  const widen = (): void => change({ range: between(2 * sinceMs - untilMs, 2 * untilMs - sinceMs) });

  return (
    <section class="card timeline" aria-label="Matches" aria-busy={isOutdated}>
      <header>
        <div>
          <h2>{bars ? counted(sum(bars.counts), "event") : "Counting…"}</h2>
          {bars && <span class="muted">{duration(bars.stepMs)} a bar; drag to narrow the range</span>}
        </div>
        {range.until && (
          <Button kind="small" icon="minus" onClick={widen}>
            Zoom out
          </Button>
        )}
      </header>
      <Loaded live={{ ...counts, isOutdated: false }}>
        {(bars) => bars.counts.length > 0 && <Histogram bars={bars} onChoose={narrow} />}
      </Loaded>
    </section>
  );
}
