// What a caller may do. The server is the judge; this only decides what the console offers.

import { fits } from "../text/patterns";
import type { Caller, Scope } from "./types";

const includes = (own: Scope, wanted: Scope): boolean =>
  own === wanted || own === "admin" || (own === "edit" && wanted === "read");

/** The patterns of the streams for which a caller has a scope. */
const patternsOf = (caller: Caller, scope: Scope): string[] =>
  [caller, ...(caller.also ?? [])]
    .filter(({ scopes }) => scopes.some((own) => includes(own, scope)))
    .flatMap(({ streams }) => streams);

/** Whether a caller has a scope for any stream at all. */
export const has = (caller: Caller, scope: Scope): boolean => patternsOf(caller, scope).length > 0;

export const may = (caller: Caller, scope: Scope, stream: string): boolean =>
  patternsOf(caller, scope).some((pattern) => fits(pattern, stream));

/** The patterns of the streams that a caller may add, by applying one or by sending its first event. */
export const addablePatterns = (caller: Caller): string[] => [
  ...new Set([...patternsOf(caller, "edit"), ...patternsOf(caller, "ingest")]),
];
