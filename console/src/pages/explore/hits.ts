// The list of events: its first page, older pages, and the events that arrive while it is live.

import { useEffect, useRef, useState } from "preact/hooks";
import { Failure } from "../../api/failure";
import type { Json } from "../../api/json";
import { gather, search } from "../../api/rows";
import { useStore } from "../../state/store";
import { isVisible } from "../../state/visibility";
import { type Hit, hitOf } from "./hit";
import { boundsOf, instant, type Range, spanOf } from "./range";

export const PAGE = 500;
/** A page with more rows than this is slow. */
export const MAX_HITS = 10 * PAGE;

const REDRAW_MS = 500;
const RETRY_MS = 3_000;
/** Reading slowly holds the server back, and it then passes over what the page would never have shown. */
const EVENTS_PER_REDRAW = 5_000;

/** One run of a search. A new object runs it again. */
export interface Run {
  query: string;
  streams: string[];
  range: Range;
  isLive: boolean;
}

export interface Found {
  /** The newest first. */
  hits: Hit[];
  hasOlder: boolean;
  warnings: string[];
}

export interface Hits {
  /** It stays while the next run loads, so that nothing flickers. */
  found?: Found;
  failure?: Failure;
  isOutdated: boolean;
  isLoadingOlder: boolean;
  loadOlder: () => void;
}

interface State {
  run?: Run;
  found?: Found;
  failure?: Failure;
  isLoadingOlder?: boolean;
}

type Bounds = ReturnType<typeof boundsOf>;

/** Adds a page to `loaded`. Events may share a time, so it asks again for the last millisecond that it has. */
async function nextPage(
  { query, streams }: Run,
  bounds: Bounds,
  loaded: Hit[],
  signal: AbortSignal,
): Promise<Found> {
  const lastMs = loaded.at(-1)?.timeMs;
  const kept = loaded.filter(({ timeMs }) => timeMs !== lastMs);
  const wanted = PAGE + loaded.length - kept.length;
  const until = lastMs === undefined ? bounds.until : instant(lastMs + 1);
  const { rows, warnings } = await gather(
    search({ query, streams, ...bounds, until, limit: wanted + 1 }, signal),
  );
  return {
    hits: [...kept, ...rows.slice(0, wanted).map(hitOf)],
    hasOlder: rows.length > wanted,
    warnings: warnings.filter((warning) => !warning.startsWith("these are the newest")),
  };
}

/** Shows the newest events, and then those that arrive, until it is stopped or fails. */
async function follow(run: Run, show: (found: Found) => void, signal: AbortSignal): Promise<void> {
  const { query, streams, range } = run;
  const lines = search({ query, streams, follow: true }, signal);
  // The server is following by its first line, so no event falls between the page and the arrivals.
  await lines.next();
  let found = await nextPage(run, { since: boundsOf(spanOf(range, Date.now())).since }, [], signal);
  show(found);

  const { warnings } = found;
  let arrived: Json[][] = [];
  let lastWarning: string[] = [];
  const timer = setInterval(() => {
    if (arrived.length === 0) return;
    const known = new Set(found.hits.map(({ key }) => key));
    const fresh = arrived.map(hitOf).filter(({ key }) => !known.has(key));
    const hits = [...fresh.reverse().sort((a, b) => b.timeMs - a.timeMs), ...found.hits];
    arrived = [];
    found = {
      hits: hits.slice(0, PAGE),
      hasOlder: found.hasOlder || hits.length > PAGE,
      warnings: [...warnings, ...lastWarning],
    };
    show(found);
  }, REDRAW_MS);
  try {
    for await (const line of lines) {
      if ("row" in line) arrived.push(line.row);
      else if ("warning" in line) lastWarning = [line.warning];
      if (arrived.length > EVENTS_PER_REDRAW) await new Promise((wake) => setTimeout(wake, REDRAW_MS));
    }
  } finally {
    clearInterval(timer);
  }
}

export function useHits(run: Run): Hits {
  const [state, setState] = useState<State>({});
  const older = useRef<(loaded: Found) => void>(null);
  const isWanted = useStore(isVisible) || !run.isLive;
  const [attempt, setAttempt] = useState(0);

  useEffect(() => {
    if (!isWanted) return;
    const stop = new AbortController();
    const bounds = boundsOf(spanOf(run.range, Date.now()));
    let timer: number | undefined;

    function show(found: Found): void {
      if (!stop.signal.aborted) setState({ run, found });
    }
    function fail(cause: unknown): void {
      if (stop.signal.aborted) return;
      const failure = Failure.from(cause);
      setState((last) => ({ run, failure, found: last.run === run ? last.found : undefined }));
      if (!run.isLive) return;
      stop.abort();
      if (failure.mayPass) timer = window.setTimeout(() => setAttempt(attempt + 1), RETRY_MS);
    }

    older.current = (found) => {
      setState({ run, found, isLoadingOlder: true });
      nextPage(run, bounds, found.hits, stop.signal).then(show, fail);
    };
    if (run.isLive) follow(run, show, stop.signal).catch(fail);
    else nextPage(run, bounds, [], stop.signal).then(show, fail);
    return () => {
      stop.abort();
      clearTimeout(timer);
    };
  }, [run, isWanted, attempt]);

  const isOutdated = state.run !== run;
  return {
    found: state.found,
    failure: isOutdated ? undefined : state.failure,
    isOutdated,
    isLoadingOlder: Boolean(state.isLoadingOlder),
    loadOlder: () => !isOutdated && state.found && older.current?.(state.found),
  };
}
