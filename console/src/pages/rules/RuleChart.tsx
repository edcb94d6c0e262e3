import type { VNode } from "preact";
import type { RuleHistory, RuleLine, RuleStatus } from "../../api/types";
import { compact, counted, decimal } from "../../text/numbers";
import { describeGroup, isFailing, LEARNED, specOf, type ValueFormat, valueFormat } from "../../text/rules";
import { Chart } from "../../ui/chart/Chart";
import type { Band, Series, Threshold } from "../../ui/chart/picture";
import { Empty } from "../../ui/States";
import { useLink } from "./link";

/** A rule's values against its thresholds, and the metric against its expected range where it has one. */
export function RuleChart({ status, history }: { status: RuleStatus; history: RuleHistory }): VNode {
  const { group, window } = useLink();
  const isLearned = status.rule === LEARNED;
  const only = group && !isLearned ? describeGroup(group) : "";
  const lines = history.lines.filter((line) => !only || describeGroup(line.group) === only);
  const hasRange = lines.some(({ expected }) => expected?.some(Boolean));
  const hasValues = !isLearned && lines.some(({ values }) => values.some((value) => value !== null));
  if (!hasRange && !hasValues) {
    return (
      <Empty title="No values in this range">
        {isLearned
          ? "The learned checks begin after 60 windows of history."
          : "A new or changed rule starts with its next whole window."}{" "}
        For older results, choose a longer range.
      </Empty>
    );
  }

  const [timesMs, atMs] = [history.starts_ms, Date.parse(window)];
  const isDrawn = atMs >= Math.min(...timesMs) && atMs <= Math.max(...timesMs);
  const marker = isDrawn ? { atMs, label: "The failure below" } : undefined;
  const frame = { timesMs, marker, bands: failingBands(timesMs, lines) };
  const exact = valueFormat(specOf(status));
  const metrics = seriesOf(lines, isLearned ? "Rows" : "Metric", ({ expected = [] }) => ({
    expected,
    values: timesMs.map((_, at) => expected[at]?.actual ?? null),
  }));
  return (
    <>
      {hasRange && (
        <Chart
          label="The metric and its expected range"
          {...frame}
          series={metrics}
          format={brief(decimal)}
        />
      )}
      {hasValues && (
        <Chart
          label={status.rule}
          {...frame}
          series={seriesOf(lines, hasRange ? "Score" : "Value", ({ values }) => ({ values }))}
          format={brief(exact)}
          thresholds={[
            ...thresholdsOf(history.thresholds, "Fails", "bad", exact),
            ...thresholdsOf(history.warn_thresholds, "Warns", "warn", exact),
          ]}
        />
      )}
      {history.more_groups > 0 && !only && (
        <p class="padded muted">
          These failed most, or are the largest.{" "}
          {counted(history.more_groups, "more group is", "more groups are")} not drawn.
        </p>
      )}
    </>
  );
}

const brief =
  (exact: ValueFormat) =>
  (value: number): string =>
    exact === decimal && value >= 100_000 ? compact(value) : exact(value);

/** By name, so that a group keeps its colour as it gets better or worse. */
function seriesOf(
  lines: RuleLine[],
  ungrouped: string,
  pointsOf: (line: RuleLine) => Pick<Series, "values" | "expected">,
): Series[] {
  return lines
    .map((line) => ({ label: describeGroup(line.group) || ungrouped, ...pointsOf(line) }))
    .sort((a, b) => a.label.localeCompare(b.label))
    .map((line, at) => ({ ...line, colour: `series-${at + 1}` }));
}

/** A check has one threshold, or the two ends of a range. Each is drawn as it was at the time. */
function thresholdsOf(
  points: (number[] | null)[],
  verb: string,
  colour: string,
  format: ValueFormat,
): Threshold[] {
  return [0, 1].flatMap((end) => {
    const values = points.map((point) => point?.[end] ?? null);
    const steps = values.filter((value) => value !== null).filter((value, at, all) => value !== all[at - 1]);
    const [now, before] = steps.slice(-2).reverse().map(format);
    return now
      ? [{ values, colour, label: `${verb} at ${now}${before ? `, earlier at ${before}` : ""}` }]
      : [];
  });
}

/** The stretches in which any group failed, each from halfway to the point before it. */
function failingBands(startsMs: number[], lines: RuleLine[]): Band[] {
  const bands: Band[] = [];
  startsMs.forEach((startMs, at) => {
    if (!lines.some(({ verdicts }) => isFailing(verdicts[at] ?? "no_data"))) return;
    const halfwayTo = (neighbour: number): number => (startMs + (startsMs[neighbour] ?? startMs)) / 2;
    const [fromMs, toMs, last] = [halfwayTo(at - 1), halfwayTo(at + 1), bands.at(-1)];
    if (last?.toMs === fromMs) last.toMs = toMs;
    else bands.push({ fromMs, toMs, colour: "bad" });
  });
  return bands;
}
