import type { VNode } from "preact";
import { routes } from "../../api/routes";
import type { Traffic, TrafficPoint } from "../../api/types";
import { SELDOM_MS, useLive } from "../../state/live";
import { useParam } from "../../state/location";
import { bytes, compact, duration, percent } from "../../text/numbers";
import { Chart } from "../../ui/chart/Chart";
import type { Band, Series } from "../../ui/chart/picture";
import { Choice } from "../../ui/Controls";
import { Checkbox } from "../../ui/Form";
import { Card } from "../../ui/Page";
import { Loaded, Notice } from "../../ui/States";

const RANGES = ["15m", "1h", "6h", "1d", "7d"];
const REFRESH_MS = 10_000;

type Measure = Exclude<keyof TrafficPoint, "start_ms" | "made_up">;

const CHARTS: { measure: Measure; title: string; note: string; format: (value: number) => string }[] = [
  { measure: "events", title: "Events", note: "a second", format: compact },
  { measure: "bytes", title: "Bytes", note: "a second", format: bytes },
  { measure: "loss_percent", title: "Loss", note: "of all that was sent", format: percent },
  { measure: "delay_ms", title: "End-to-end delay", note: "event to commit", format: duration },
  { measure: "processing_ms", title: "Processing time", note: "arrival to commit", format: duration },
];

export function TrafficCharts({ stream }: { stream: string }): VNode {
  const [since, setSince] = useParam("since", "1h");
  const [compare, setCompare] = useParam("compare", "on");
  const isCompared = compare === "on";
  const now = useLive(routes.traffic(stream, since), REFRESH_MS);
  const yesterday = useLive(isCompared ? routes.traffic(stream, since, "1d") : null, SELDOM_MS);
  const lastWeek = useLive(isCompared ? routes.traffic(stream, since, "7d") : null, SELDOM_MS);

  const overlays = [
    { label: "Yesterday", colour: "series-2", style: "dashed", traffic: yesterday.data } as const,
    { label: "Last week", colour: "faint", style: "dotted", traffic: lastWeek.data } as const,
  ];
  const isMadeUp = (traffic?: Traffic): boolean => traffic?.points.some(({ made_up }) => made_up) ?? false;

  function seriesOf(traffic: Traffic, measure: Measure): Series[] {
    const earlier = overlays.map(({ traffic: then, label, ...look }) => ({
      ...look,
      label: isMadeUp(then) ? `${label} (made up)` : label,
      values: aligned(traffic, then, measure),
    }));
    const values = aligned(traffic, traffic, measure);
    return [
      { label: "Now", colour: "series-1", style: "area", values },
      ...earlier.filter(({ values }) => values.some((value) => value !== null)),
    ];
  }

  return (
    <>
      <div class="toolbar">
        <Choice label="Range" options={RANGES} value={since} onChange={setSince} />
        <Checkbox isChecked={isCompared} onChange={(isOn) => setCompare(isOn ? "on" : "off")}>
          Overlay yesterday and last week
        </Checkbox>
      </div>
      {[now, yesterday, lastWeek].some(({ data }) => isMadeUp(data)) && (
        <Notice tone="quiet">
          The history from before the demo started is made up. It is shaded, or labelled so.
        </Notice>
      )}
      <Loaded live={now}>
        {(traffic) => (
          <div class="charts">
            {CHARTS.map(({ measure, title, note, format }) => (
              <Card key={measure} title={title} note={note}>
                <Chart
                  label={title}
                  timesMs={traffic.points.map(({ start_ms }) => start_ms)}
                  series={seriesOf(traffic, measure)}
                  format={format}
                  bands={madeUpBands(traffic)}
                />
              </Card>
            ))}
          </div>
        )}
      </Loaded>
    </>
  );
}

/** The values of `other` at the times of `base`. The two were fetched apart, so one may be a step ahead. */
function aligned(base: Traffic, other: Traffic | undefined, measure: Measure): (number | null)[] {
  const points = other?.step_ms === base.step_ms ? other.points : [];
  const byTime = new Map(points.map((point) => [point.start_ms, point[measure]]));
  return base.points.map(({ start_ms }) => byTime.get(start_ms) ?? null);
}

function madeUpBands({ points, step_ms }: Traffic): Band[] {
  const madeUp = points.filter(({ made_up }) => made_up);
  const [first, last] = [madeUp.at(0), madeUp.at(-1)];
  return first && last
    ? [{ fromMs: first.start_ms, toMs: last.start_ms + step_ms, colour: "muted", label: "made up" }]
    : [];
}
