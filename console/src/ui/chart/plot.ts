// What a chart shows, and how uPlot is told to draw that.

import uPlot from "uplot";
import { clock, preciseClock } from "../../text/times";

export interface Series {
  label: string;
  values: (number | null)[];
  /** The name of a colour in `tokens.css`, as are the others here. */
  colour: string;
  style?: "area" | "dashed" | "dotted";
}

export interface Threshold {
  value: number;
  label: string;
  colour: string;
}

/** A stretch of time to draw behind the lines. */
export interface Band {
  fromMs: number;
  toMs: number;
  colour: string;
  label?: string;
}

export interface Picture {
  timesMs: number[];
  series: Series[];
  format: (value: number) => string;
  thresholds?: Threshold[];
  bands?: Band[];
}

const HEIGHT = 190;
const FONT_SIZE = 11;
const DASHES = { area: [], dashed: [5, 4], dotted: [1.5, 3.5] };
const DAY_MS = 86_400_000;

/** A canvas cannot read a style sheet's colours, so an element works them out. */
export function resolve(host: HTMLElement, colour: string): string {
  const probe = host.appendChild(document.createElement("span"));
  probe.style.color = `var(--${colour})`;
  const { color } = getComputedStyle(probe);
  probe.remove();
  return color;
}

const translucent = (rgb: string, alpha: number): string => rgb.replace(")", `, ${alpha})`);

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

/** The plot keeps the series that `picture` has now, and reads all else afresh each time that it draws. */
export function createPlot(
  host: HTMLElement,
  picture: () => Picture,
  onPoint: (at: number | null) => void,
): uPlot {
  const { fontFamily } = getComputedStyle(host);
  const options: uPlot.Options = {
    ...sizeOf(host),
    ms: 1,
    padding: [10, 16, 0, 0],
    legend: { show: false },
    cursor: { y: false, drag: { x: false, y: false }, points: { size: 6 } },
    scales: {
      x: { range: (_, from, to) => (from === to ? [from - 30_000, to + 30_000] : [from, to]) },
      y: { range: (_, min, max) => range(picture(), min, max) },
    },
    axes: axes(host, (value) => picture().format(value)),
    series: [{}, ...picture().series.map((series) => line(series, resolve(host, series.colour)))],
    hooks: {
      drawClear: [(plot) => picture().bands?.forEach((band) => drawBand(plot, band, host, fontFamily))],
      draw: [(plot) => picture().thresholds?.forEach((threshold) => drawThreshold(plot, threshold, host))],
      setCursor: [(plot) => onPoint(plot.cursor.idx ?? null)],
    },
  };
  return new uPlot(options, dataOf(picture()), host);
}

function line({ style }: Series, colour: string): uPlot.Series {
  return {
    stroke: colour,
    width: style === "dashed" ? 1.1 : 1.6,
    dash: style && DASHES[style].map((length) => length * devicePixelRatio),
    fill: style === "area" ? translucent(colour, 0.1) : undefined,
    points: { show: false, size: 4, fill: colour, filter: (plot, at) => lonePoints(plot.data[at] ?? []) },
  };
}

/** A value between two gaps makes no line, so it is drawn as a dot. */
function lonePoints(values: ArrayLike<number | null | undefined>): number[] {
  const has = (at: number): boolean => typeof values[at] === "number";
  return Array.from(values, (_, at) => at).filter((at) => has(at) && !has(at - 1) && !has(at + 1));
}

/** Includes zero and every threshold, and room for a band's label. */
function range(
  { thresholds = [], bands = [] }: Picture,
  min: number | null,
  max: number | null,
): [number, number] {
  const all = [0, min ?? 0, max ?? 0, ...thresholds.map(({ value }) => value)];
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

function drawBand(plot: uPlot, band: Band, host: HTMLElement, fontFamily: string): void {
  const { ctx, bbox } = plot;
  const x = (ms: number): number =>
    Math.min(bbox.left + bbox.width, Math.max(bbox.left, plot.valToPos(ms, "x", true)));
  const [left, width, margin] = [x(band.fromMs), x(band.toMs) - x(band.fromMs), 6 * devicePixelRatio];
  const colour = resolve(host, band.colour);
  ctx.save();
  ctx.fillStyle = translucent(colour, 0.08);
  ctx.fillRect(left, bbox.top, width, bbox.height);
  ctx.font = `${FONT_SIZE * devicePixelRatio}px ${fontFamily}`;
  if (band.label && ctx.measureText(band.label).width + 2 * margin < width) {
    Object.assign(ctx, { fillStyle: colour, textAlign: "left", textBaseline: "top" });
    ctx.fillText(band.label, left + margin, bbox.top + margin / 2);
  }
  ctx.restore();
}

function drawThreshold(plot: uPlot, { value, colour }: Threshold, host: HTMLElement): void {
  const { ctx, bbox } = plot;
  const y = plot.valToPos(value, "y", true);
  ctx.save();
  ctx.strokeStyle = resolve(host, colour);
  ctx.lineWidth = devicePixelRatio;
  ctx.setLineDash(DASHES.dashed.map((length) => length * devicePixelRatio));
  ctx.beginPath();
  ctx.moveTo(bbox.left, y);
  ctx.lineTo(bbox.left + bbox.width, y);
  ctx.stroke();
  ctx.restore();
}
