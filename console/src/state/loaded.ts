import { useEffect, useState } from "preact/hooks";
import { Failure } from "../api/failure";
import type { Live } from "./live";
import { useStore } from "./store";
import { isVisible } from "./visibility";

const SHORTEST_WAIT_MS = 2_000;
/** A summary that repeats takes at most a tenth of the time of one of the server's queries. */
const WAIT_PER_LOAD = 10;

type Load<T> = (signal: AbortSignal) => Promise<T>;

/** What `load` gives. A new `load` stops the last one. If it `repeats`, it is kept fresh while the page is visible. */
export function useLoaded<T>(load: Load<T>, repeats = false): Live<T> {
  const [answer, setAnswer] = useState<{ load?: Load<T>; data?: T; failure?: Failure }>({});
  const [round, setRound] = useState(0);
  const isWanted = useStore(isVisible) || !repeats;

  useEffect(() => {
    if (!isWanted) return;
    const stop = new AbortController();
    const startedMs = performance.now();
    let timer: number | undefined;
    function settle(outcome: { data?: T; failure?: Failure }): void {
      if (stop.signal.aborted) return;
      setAnswer((last) => ({ ...(last.load === load && { data: last.data }), load, ...outcome }));
      // The time until a failure says nothing of the query's cost, and the page must recover soon after the server.
      const costMs = outcome.failure ? 0 : performance.now() - startedMs;
      const waitMs = Math.max(SHORTEST_WAIT_MS, WAIT_PER_LOAD * costMs);
      if (repeats && outcome.failure?.mayPass !== false)
        timer = window.setTimeout(() => setRound(round + 1), waitMs);
    }
    load(stop.signal).then(
      (data) => settle({ data }),
      (cause) => settle({ failure: Failure.from(cause) }),
    );
    return () => {
      stop.abort();
      clearTimeout(timer);
    };
  }, [load, repeats, isWanted, round]);

  const isOutdated = answer.load !== load;
  const failure = isOutdated ? undefined : answer.failure;
  return { data: answer.data, failure, isOutdated, refresh: () => setRound(round + 1) };
}
