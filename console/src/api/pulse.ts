// A query may rightly take minutes, and a tail may be quiet for hours, so no timeout suits them. Instead the
// server is asked for a sign of life, and every open request ends when none comes.

import { isVisible } from "../state/visibility";
import { Failure } from "./failure";

const PAUSE_MS = 2_000;
const PATIENCE_MS = 10_000;

let life = new AbortController();

/** Aborts, with a `Failure` as its reason, when the server stops answering. */
export const whileAlive = (): AbortSignal => life.signal;

async function takePulse(): Promise<void> {
  const signal = AbortSignal.timeout(PATIENCE_MS);
  try {
    await fetch("/healthz", { signal, cache: "no-store", credentials: "omit" });
  } catch {
    // A refused connection needs no help: each request fails by itself.
    if (!signal.aborted) return;
    life.abort(new Failure("The server does not answer. Check that it is running, and your connection."));
    life = new AbortController();
  }
}

async function beat(): Promise<void> {
  if (isVisible.get()) await takePulse();
  setTimeout(() => void beat(), PAUSE_MS);
}

setTimeout(() => void beat(), PAUSE_MS);
