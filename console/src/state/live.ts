import { useCallback, useEffect, useState } from "preact/hooks";
import { Failure } from "../api/failure";
import { requestJson } from "../api/http";
import type { Route } from "../api/routes";
import { useStore } from "./store";
import { isVisible } from "./visibility";

export const OFTEN_MS = 5_000;
export const SELDOM_MS = 30_000;
export const ONCE = Infinity;

/** A server may be alive, and yet wait for its catalog for ever. */
const POLL_TIMEOUT_MS = 30_000;

export interface Live<T> {
  /** The last good answer. It stays while the next is fetched, so that nothing flickers. */
  data?: T;
  /** When `data` came. */
  loadedMs?: number;
  /** Why the last try failed, if it did. */
  failure?: Failure;
  /** Whether `data` still answers the route that was asked for before this one. */
  isOutdated: boolean;
  refresh: () => void;
}

interface Answer<T> {
  route?: string;
  data?: T;
  loadedMs?: number;
  failure?: Failure;
}

/** Keeps a route's answer fresh while the page is visible. A failure that may pass is tried again sooner. */
export function useLive<T>(route: Route<T> | null, everyMs = OFTEN_MS): Live<T> {
  const [answer, setAnswer] = useState<Answer<T>>({});
  const [round, setRound] = useState(0);
  const isWanted = useStore(isVisible) || everyMs === ONCE;

  useEffect(() => {
    if (route === null || !isWanted) return;
    const stop = new AbortController();
    const timeoutMs = everyMs === ONCE ? undefined : POLL_TIMEOUT_MS;
    let timer: number | undefined;

    async function poll(route: string): Promise<void> {
      let waitMs = everyMs;
      try {
        const data = await requestJson<T>(route, { signal: stop.signal, timeoutMs });
        if (stop.signal.aborted) return;
        setAnswer({ route, data, loadedMs: Date.now() });
      } catch (cause) {
        if (stop.signal.aborted) return;
        const failure = Failure.from(cause);
        const { mayPass } = failure;
        setAnswer((last) => ({ ...(mayPass && last.route === route && last), route, failure }));
        if (mayPass) waitMs = Math.min(everyMs, OFTEN_MS);
      }
      if (waitMs !== ONCE) timer = window.setTimeout(() => void poll(route), waitMs);
    }

    void poll(route);
    return () => {
      stop.abort();
      clearTimeout(timer);
    };
  }, [route, everyMs, isWanted, round]);

  const refresh = useCallback(() => setRound((round) => round + 1), []);
  if (route === null) return { isOutdated: false, refresh };
  const isOutdated = answer.route !== route;
  return {
    data: answer.data,
    loadedMs: answer.loadedMs,
    failure: isOutdated ? undefined : answer.failure,
    isOutdated,
    refresh,
  };
}
