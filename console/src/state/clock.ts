// The server's clock. It dates results and ends silences, and the browser's may be hours off.

/** A `Date` header has whole seconds, and takes time to arrive. */
const LEAST_SKEW_MS = 5_000;

let skewMs = 0;

export const serverNow = (): number => Date.now() + skewMs;

/** Takes the `Date` header of an answer that has just come. */
export function setClock(date: string | null): void {
  const foundMs = Date.parse(date ?? "") - Date.now();
  if (!isNaN(foundMs)) skewMs = Math.abs(foundMs) < LEAST_SKEW_MS ? 0 : foundMs;
}
