import { useEffect, useRef, useState } from "preact/hooks";
import { Failure } from "../api/failure";
import type { JsonObject } from "../api/json";
import { tail } from "../api/rows";
import { useStore } from "./store";
import { isVisible } from "./visibility";

const KEPT_EVENTS = 100;
const REDRAW_MS = 500;
const RETRY_MS = 3_000;

/** Reading slowly holds the server back, and it then passes over what the page would never have shown. */
const EVENTS_PER_REDRAW = 5_000;

/** How many events to look back over: enough to fill the list, and then, if none has come, many more. */
const NEAR_EVENTS = 2 * KEPT_EVENTS;
const FAR_EVENTS = 100_000;
const LOOK_FURTHER_MS = 1_500;

/** A busy stream's minute is gigabytes, so how far to look back depends on its rate. */
export interface LookBack {
  rate: number;
  longestS: number;
}

const seconds = ({ rate, longestS }: LookBack, events: number): number =>
  Math.min(longestS, Math.ceil(events / rate));

export interface Sample {
  /** The newest first. */
  events: { id: number; fields: JsonObject }[];
  failure?: Failure;
}

let nextId = 0;

/** A stream's newest events, or those of which `where` is true. They stand still while `isFollowing` is false. */
export function useTail(stream: string, lookBack: LookBack, isFollowing: boolean, where = ""): Sample {
  const [shown, setShown] = useState<Sample & { stream?: string }>({ events: [] });
  const isWanted = useStore(isVisible) && isFollowing;
  const latest = useRef(lookBack);
  latest.current = lookBack;
  const [sparseStream, setSparseStream] = useState<string>();
  const isSparse = sparseStream === stream;
  const [attempt, setAttempt] = useState(0);

  useEffect(() => {
    if (!isWanted) return;
    const stop = new AbortController();
    const sample: Sample = { events: [] };
    let isChanged = false;
    const sinceS = seconds(latest.current, isSparse ? FAR_EVENTS : NEAR_EVENTS);
    let patience: number | undefined;
    let retry: number | undefined;

    // The rate is an average, so the last burst may be older than it suggests.
    function lookFurther(): void {
      if (sample.events.length === 0 && seconds(latest.current, FAR_EVENTS) > sinceS) setSparseStream(stream);
    }

    function redraw(): void {
      if (!isChanged || stop.signal.aborted) return;
      isChanged = false;
      sample.events = sample.events.slice(-KEPT_EVENTS);
      setShown({ ...sample, stream, events: sample.events.toReversed() });
    }

    async function follow(): Promise<void> {
      let columns: string[] = [];
      for await (const line of tail(stream, `${sinceS}s`, where, stop.signal)) {
        patience ??= window.setTimeout(lookFurther, LOOK_FURTHER_MS);
        isChanged = true;
        if ("columns" in line) columns = line.columns;
        else if ("row" in line) {
          const fields = Object.fromEntries(columns.map((name, at) => [name, line.row[at] ?? null]));
          sample.events.push({ id: nextId++, fields });
        }
        if (sample.events.length > EVENTS_PER_REDRAW)
          await new Promise((wake) => setTimeout(wake, REDRAW_MS));
      }
    }

    follow().catch((cause) => {
      if (stop.signal.aborted) return;
      const failure = Failure.from(cause);
      redraw();
      setShown((last) => ({ stream, failure, events: last.stream === stream ? last.events : [] }));
      if (failure.mayPass) retry = window.setTimeout(() => setAttempt(attempt + 1), RETRY_MS);
    });
    const timer = setInterval(redraw, REDRAW_MS);
    return () => {
      stop.abort();
      clearInterval(timer);
      clearTimeout(patience);
      clearTimeout(retry);
    };
  }, [stream, where, isSparse, isWanted, attempt]);

  return shown.stream === stream ? shown : { events: [] };
}
