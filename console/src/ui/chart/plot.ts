// How uPlot is told to draw a picture.

import uPlot from "uplot";
import { clock, preciseClock } from "../../text/times";
import { dashes, drawBehind, drawInFront, FONT_SIZE, resolve, translucent } from "./draw";
import type { Picture, Series } from "./picture";

const HEIGHT = 190;
const DAY_MS = 86_400_000;

/** No chart is so wide that it has more labels of time. */
const MOST_TICKS = 20;

export const dataOf = ({ timesMs, series }: Picture): uPlot.AlignedData => [
  timesMs,
  ...series.map(({ values }) => values),
];

export const sizeOf = (host: HTMLElement): { width: number; height: number } => ({
  width: host.clientWidth,
  height: HEIGHT,
});

/** Time along the bottom, and values up the side. */
export function axes(host: HTMLElement, format: (value: number) => string): [uPlot.Axis, uPlot.Axis] {
  const { fontFamily } = getComputedStyle(host);
  const axis: uPlot.Axis = {
    stroke: resolve(host, "muted"),
    font: `${FONT_SIZE}px ${fontFamily}`,
    grid: { stroke: resolve(host, "line-soft"), width: 1 },
    ticks: { show: false },
  };
  return [
    {
      ...axis,
      size: 26,
      space: 76,
      grid: { show: false },
      values: (_, ticks, __, ___, stepMs) => ticks.map((ms) => tick(ms, stepMs)),
    },
    { ...axis, size: 66, space: 34, values: (_, ticks) => ticks.map(format) },
  ];
}

/** A label of time is centred on its tick, which may be at the very end. No digit is wider than 0.64 em. */
export function roomForLastLabel({ scales }: uPlot): number {
  const [fromMs, toMs] = [scales.x?.min ?? 0, scales.x?.max ?? 0];
  const letters = (toMs - fromMs) / MOST_TICKS < 1000 ? "00:00:00.000".length : "00:00:00".length;
  return Math.ceil((letters * 0.64 * FONT_SIZE) / 2);
}

/** The plot keeps the series that `picture` has now, and reads all else afresh each time that it draws. */
export function createPlot(
  host: HTMLElement,
  picture: () => Picture,
  onPoint: (at: number | null) => void,
): uPlot {
  const options: uPlot.Options = {
    ...sizeOf(host),
    ms: 1,
    padding: [10, roomForLastLabel, 0, 0],
    legend: { show: false },
    cursor: { y: false, drag: { x: false, y: false }, points: { size: 6 } },
    scales: {
      x: { range: (_, from, to) => (from === to ? [from - 30_000, to + 30_000] : [from, to]) },
      y: { range: (_, min, max) => range(picture(), min, max) },
    },
    axes: axes(host, (value) => picture().format(value)),
    series: [{}, ...picture().series.map((series) => line(series, resolve(host, series.colour)))],
    hooks: {
      drawClear: [(plot) => drawBehind(plot, picture(), host)],
      draw: [(plot) => drawInFront(plot, picture(), host)],
      setCursor: [(plot) => onPoint(plot.cursor.idx ?? null)],
    },
  };
  return new uPlot(options, dataOf(picture()), host);
}

function line({ style }: Series, colour: string): uPlot.Series {
  return {
    stroke: colour,
    width: style === "dashed" ? 1.1 : 1.6,
    dash: style && dashes(style),
    fill: style === "area" ? translucent(colour, 0.1) : undefined,
    points: { show: false, size: 4, fill: colour, filter: (plot, at) => lonePoints(plot.data[at] ?? []) },
  };
}

/** A value between two gaps makes no line, so it is drawn as a dot. */
function lonePoints(values: ArrayLike<number | null | undefined>): number[] {
  const has = (at: number): boolean => typeof values[at] === "number";
  return Array.from(values, (_, at) => at).filter((at) => has(at) && !has(at - 1) && !has(at + 1));
}

/** Includes zero, every threshold and what was expected, and room for a band's label. */
function range(
  { series, thresholds = [], bands = [] }: Picture,
  min: number | null,
  max: number | null,
): [number, number] {
  const expected = series.flatMap(({ expected = [] }) => expected).flatMap((one) => [one?.low, one?.high]);
  const all = [0, min, max, ...thresholds.flatMap(({ values }) => values), ...expected].map(
    (value) => value ?? 0,
  );
  const [low, high] = [Math.min(...all), Math.max(...all)];
  const room = bands.some(({ label }) => label) ? 1.3 : 1.15;
  return low === high ? [0, 1] : [low * 1.15, high * room];
}

function tick(ms: number, stepMs: number): string {
  const time = clock(ms);
  if (stepMs < 1000) return preciseClock(ms);
  if (stepMs >= 28 * DAY_MS)
    return new Date(ms).toLocaleDateString("en-GB", { month: "short", year: "numeric" });
  if (stepMs >= DAY_MS || time === "00:00:00") {
    return new Date(ms).toLocaleDateString("en-GB", { day: "numeric", month: "short" });
  }
  return stepMs < 60_000 ? time : time.slice(0, 5);
}
