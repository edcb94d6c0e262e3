// The parts of a picture that uPlot has no means to draw.

import type uPlot from "uplot";
import type { Band, Picture, Series, Threshold } from "./picture";

export const FONT_SIZE = 11;

const DASHES = { area: [], dashed: [5, 4], dotted: [1.5, 3.5] };

export const dashes = (style: keyof typeof DASHES): number[] =>
  DASHES[style].map((length) => length * devicePixelRatio);

/** A canvas cannot read a style sheet's colours, so an element works them out. */
export function resolve(host: HTMLElement, colour: string): string {
  const probe = host.appendChild(document.createElement("span"));
  probe.style.color = `var(--${colour})`;
  const { color } = getComputedStyle(probe);
  probe.remove();
  return color;
}

export const translucent = (rgb: string, alpha: number): string => rgb.replace(")", `, ${alpha})`);

export function drawBehind(plot: uPlot, { bands, series, marker }: Picture, host: HTMLElement): void {
  bands?.forEach((band) => drawBand(plot, band, host));
  series.forEach((line) => drawExpected(plot, line, host));
  if (marker) drawMarker(plot, marker.atMs, host);
}

export function drawInFront(plot: uPlot, { thresholds }: Picture, host: HTMLElement): void {
  thresholds?.forEach((threshold) => drawThreshold(plot, threshold, host));
}

/** A point's share of the canvas's width: from halfway to the point before it, to halfway to the next. */
function reach(plot: uPlot, at: number): [number, number] {
  const [timesMs, { left, width }] = [plot.data[0], plot.bbox];
  function halfwayTo(neighbour: number, edge: number): number {
    const [own, other] = [timesMs[at], timesMs[neighbour]];
    return own === undefined || other === undefined ? edge : plot.valToPos((own + other) / 2, "x", true);
  }
  return [halfwayTo(at - 1, left), halfwayTo(at + 1, left + width)];
}

function drawBand(plot: uPlot, band: Band, host: HTMLElement): void {
  const { ctx, bbox } = plot;
  const x = (ms: number): number =>
    Math.min(bbox.left + bbox.width, Math.max(bbox.left, plot.valToPos(ms, "x", true)));
  const [left, width, margin] = [x(band.fromMs), x(band.toMs) - x(band.fromMs), 6 * devicePixelRatio];
  const colour = resolve(host, band.colour);
  ctx.save();
  ctx.fillStyle = translucent(colour, 0.08);
  ctx.fillRect(left, bbox.top, width, bbox.height);
  ctx.font = `${FONT_SIZE * devicePixelRatio}px ${getComputedStyle(host).fontFamily}`;
  if (band.label && ctx.measureText(band.label).width + 2 * margin < width) {
    Object.assign(ctx, { fillStyle: colour, textAlign: "left", textBaseline: "top" });
    ctx.fillText(band.label, left + margin, bbox.top + margin / 2);
  }
  ctx.restore();
}

function drawExpected(plot: uPlot, { expected = [], colour }: Series, host: HTMLElement): void {
  const { ctx } = plot;
  ctx.save();
  ctx.fillStyle = translucent(resolve(host, colour), 0.18);
  ctx.beginPath();
  expected.forEach((range, at) => {
    if (!range) return;
    const [left, right] = reach(plot, at);
    const [top, bottom] = [plot.valToPos(range.high, "y", true), plot.valToPos(range.low, "y", true)];
    ctx.rect(left, top, right - left, bottom - top);
  });
  ctx.fill();
  ctx.restore();
}

function drawThreshold(plot: uPlot, { values, colour }: Threshold, host: HTMLElement): void {
  const path = new Path2D();
  values.forEach((value, at) => {
    if (value === null) return;
    const [[left, right], y] = [reach(plot, at), plot.valToPos(value, "y", true)];
    if (typeof values[at - 1] === "number") path.lineTo(left, y);
    else path.moveTo(left, y);
    path.lineTo(right, y);
  });
  stroke(plot, path, resolve(host, colour), "dashed");
}

function drawMarker(plot: uPlot, atMs: number, host: HTMLElement): void {
  const [path, x] = [new Path2D(), plot.valToPos(atMs, "x", true)];
  path.moveTo(x, plot.bbox.top);
  path.lineTo(x, plot.bbox.top + plot.bbox.height);
  stroke(plot, path, resolve(host, "text"), "dotted");
}

function stroke({ ctx }: uPlot, path: Path2D, colour: string, style: keyof typeof DASHES): void {
  ctx.save();
  ctx.strokeStyle = colour;
  ctx.lineWidth = devicePixelRatio;
  ctx.setLineDash(dashes(style));
  ctx.stroke(path);
  ctx.restore();
}
