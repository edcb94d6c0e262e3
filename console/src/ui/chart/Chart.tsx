import type { VNode } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import type uPlot from "uplot";
import { useStore } from "../../state/store";
import { isDark } from "../../state/theme";
import { orNone } from "../../text/numbers";
import { dayAndClock } from "../../text/times";
import type { Picture, Series } from "./picture";
import { createPlot, dataOf, sizeOf } from "./plot";

export const STEPS: Record<string, number> = { ArrowLeft: -1, ArrowRight: 1, Home: -Infinity, End: Infinity };

/** Lines over time. The pointer, or the arrow keys, read off their values. */
export function Chart({ label, ...picture }: Picture & { label: string }): VNode {
  const { timesMs, series } = picture;
  const host = useRef<HTMLDivElement>(null);
  const plot = useRef<uPlot>(null);
  const latest = useRef(picture);
  latest.current = picture;
  const [point, setPoint] = useState<number | null>(null);

  const look = JSON.stringify([useStore(isDark), series.map(({ colour, style }) => [colour, style])]);
  useLayoutEffect(() => {
    const element = host.current;
    if (!element) return;
    const created = (plot.current = createPlot(element, () => latest.current, setPoint));
    const observer = new ResizeObserver(() => created.setSize(sizeOf(element)));
    observer.observe(element);
    return () => {
      observer.disconnect();
      created.destroy();
    };
  }, [look]);
  useLayoutEffect(() => plot.current?.setData(dataOf(latest.current)), [timesMs, series]);

  function move(event: KeyboardEvent): void {
    const [step, last] = [STEPS[event.key], timesMs.length - 1];
    if (step === undefined || !plot.current) return;
    event.preventDefault();
    const at = Math.min(last, Math.max(0, (point ?? last + 1) + step));
    plot.current.setCursor({ left: plot.current.valToPos(timesMs[at] ?? 0, "x"), top: 10 });
  }

  return (
    <figure class="chart">
      <div
        ref={host}
        role="img"
        aria-label={`${label}. The arrow keys read its values.`}
        tabIndex={0}
        onKeyDown={move}
        onBlur={() => plot.current?.setCursor({ left: -10, top: -10 })}
      />
      {series.every(({ values }) => values.every((value) => value === null)) && (
        <p class="blank muted">Nothing in this range yet. It fills in as events arrive and are committed.</p>
      )}
      <div aria-live="polite">{point !== null && <Readout picture={picture} at={point} />}</div>
      <Legend {...picture} />
    </figure>
  );
}

function Legend({ series, thresholds = [], marker }: Picture): VNode {
  const ranged = series.find(({ expected }) => expected?.some(Boolean));
  return (
    <figcaption>
      {series.map((line, at) => (
        <Key key={at} {...line} />
      ))}
      {ranged && <Key label="Expected range" colour={ranged.colour} style="range" />}
      {thresholds.map((threshold, at) => (
        <Key key={at} {...threshold} style="dashed" />
      ))}
      {marker && <Key label={marker.label} colour="text" style="dotted" />}
    </figcaption>
  );
}

function Key({
  label,
  colour,
  style,
}: {
  label: string;
  colour: string;
  style?: Series["style"] | "range";
}): VNode {
  return (
    <span class="key">
      <i class={style} style={{ color: `var(--${colour})` }} />
      {label}
    </span>
  );
}

function Readout({ picture, at }: { picture: Picture; at: number }): VNode {
  const { timesMs, series, format, thresholds = [], bands = [] } = picture;
  const ms = timesMs[at];
  const band = bands.find(({ fromMs, toMs }) => ms !== undefined && fromMs <= ms && ms < toMs);
  return (
    <div class={at > timesMs.length / 2 ? "readout left" : "readout"}>
      <strong>
        {orNone(ms, dayAndClock)}
        {band?.label && ` (${band.label})`}
      </strong>
      {series.map((line, position) => (
        <div key={position}>
          <Key {...line} />
          <span>
            {orNone(line.values[at], format)}
            {line.expected?.[at] &&
              `, expected ${format(line.expected[at].low)} to ${format(line.expected[at].high)}`}
          </span>
        </div>
      ))}
      {thresholds.map(({ colour, values }, position) => (
        <div key={position}>
          <Key label="Threshold" colour={colour} style="dashed" />
          <span>{orNone(values[at], format)}</span>
        </div>
      ))}
    </div>
  );
}
