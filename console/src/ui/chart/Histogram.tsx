import type { VNode } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import uPlot from "uplot";
import { useStore } from "../../state/store";
import { isDark } from "../../state/theme";
import { compact, counted } from "../../text/numbers";
import { day, dayAndClock, preciseClock } from "../../text/times";
import { STEPS } from "./Chart";
import { resolve } from "./draw";
import { axes, roomForLastLabel } from "./plot";

export interface Bars {
  fromMs: number;
  stepMs: number;
  counts: number[];
}

interface Props {
  bars: Bars;
  /** Called with the start of the first bar that was chosen, and the end of the last. */
  onChoose: (fromMs: number, toMs: number) => void;
}

const HEIGHT = 140;
const WHOLE_STEPS = Array.from({ length: 13 }, (_, power) => [1, 2, 5].map((n) => n * 10 ** power)).flat();

const edgeMs = ({ fromMs, stepMs }: Bars, at: number): number => fromMs + at * stepMs;
const dataOf = (bars: Bars): uPlot.AlignedData => [
  bars.counts.map((_, at) => edgeMs(bars, at + 0.5)),
  bars.counts,
];

/** Counts of events over time. A drag chooses some bars, and a click or Enter chooses one. */
export function Histogram(props: Props): VNode {
  const { bars, onChoose } = props;
  const host = useRef<HTMLDivElement>(null);
  const plot = useRef<uPlot>(null);
  const latest = useRef(props);
  latest.current = props;
  const [point, setPoint] = useState<number | null>(null);

  const look = useStore(isDark);
  useLayoutEffect(() => {
    const element = host.current;
    if (!element) return;
    const created = (plot.current = createBars(element, () => latest.current, setPoint));
    const observer = new ResizeObserver(() =>
      created.setSize({ width: element.clientWidth, height: HEIGHT }),
    );
    observer.observe(element);
    return () => {
      observer.disconnect();
      created.destroy();
    };
  }, [look]);
  useLayoutEffect(() => plot.current?.setData(dataOf(bars)), [bars]);

  function press(event: KeyboardEvent): void {
    if (event.key === "Enter" && point !== null) onChoose(edgeMs(bars, point), edgeMs(bars, point + 1));
    const [step, last] = [STEPS[event.key], bars.counts.length - 1];
    if (step === undefined || !plot.current) return;
    event.preventDefault();
    const at = Math.min(last, Math.max(0, (point ?? last + 1) + step));
    plot.current.setCursor({ left: plot.current.valToPos(edgeMs(bars, at + 0.5), "x"), top: 10 });
  }

  return (
    <figure class="chart histogram">
      <div
        ref={host}
        role="img"
        aria-label="Events over time. The arrow keys read its bars, and Enter narrows the range to one."
        tabIndex={0}
        onKeyDown={press}
        onBlur={() => plot.current?.setCursor({ left: -10, top: -10 })}
      />
      <div aria-live="polite">{point !== null && <Readout bars={bars} at={point} />}</div>
    </figure>
  );
}

function Readout({ bars, at }: { bars: Bars; at: number }): VNode {
  const ms = edgeMs(bars, at);
  return (
    <div class={at > bars.counts.length / 2 ? "readout left" : "readout"}>
      <strong>{bars.stepMs < 1000 ? `${day(ms)} ${preciseClock(ms)}` : dayAndClock(ms)}</strong>
      <div>{counted(bars.counts[at] ?? 0, "event")}</div>
    </div>
  );
}

function createBars(host: HTMLElement, props: () => Props, onPoint: (at: number | null) => void): uPlot {
  function choose(plot: uPlot, left: number, right: number): void {
    const { bars, onChoose } = props();
    onChoose(edgeMs(bars, plot.posToIdx(left)), edgeMs(bars, plot.posToIdx(right) + 1));
  }
  function endDrag(plot: uPlot): void {
    const { left, width } = plot.select;
    if (width > 0) choose(plot, left, left + width);
    plot.setSelect({ left: 0, top: 0, width: 0, height: 0 }, false);
  }

  const [time, value] = axes(host, compact);
  const options: uPlot.Options = {
    width: host.clientWidth,
    height: HEIGHT,
    ms: 1,
    padding: [10, roomForLastLabel, 0, 0],
    legend: { show: false },
    cursor: { y: false, drag: { x: true, y: false, setScale: false, dist: 4 }, points: { show: false } },
    scales: {
      x: { range: () => [props().bars.fromMs, edgeMs(props().bars, props().bars.counts.length)] },
      y: { range: (_, __, max) => [0, Math.max(1, max) * 1.05] },
    },
    axes: [
      { ...time, space: 90 },
      { ...value, size: 52, space: 26, incrs: WHOLE_STEPS },
    ],
    series: [
      {},
      {
        fill: resolve(host, "series-1"),
        width: 0,
        points: { show: false },
        paths: uPlot.paths.bars?.({ size: [0.86, Infinity] }),
      },
    ],
    hooks: { setCursor: [(plot) => onPoint(plot.cursor.idx ?? null)], setSelect: [endDrag] },
  };
  const plot = new uPlot(options, dataOf(props().bars), host);
  // uPlot holds back the click that ends a drag.
  plot.over.addEventListener("click", ({ offsetX }) => choose(plot, offsetX, offsetX));
  return plot;
}
