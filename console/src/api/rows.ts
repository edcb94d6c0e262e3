// The NDJSON that answers a query, a search or a tail.

import { Failure } from "./failure";
import { type Options, request } from "./http";
import { type Json, parse } from "./json";
import { streamPath } from "./routes";

export type Line = { columns: string[] } | { row: Json[] } | { warning: string };
type LastLine = { done: number } | { error: string };

export function query(sql: string, signal: AbortSignal): AsyncGenerator<Line> {
  return lines("/v1/query", { body: { sql }, signal });
}

export interface SearchRequest {
  query: string;
  /** Patterns of names. With none, it is every stream that the token may read. */
  streams: string[];
  since?: string;
  /** The first instant that is left out. */
  until?: string;
  limit?: number;
  context?: number;
  follow?: boolean;
  summary?: { histogram: { step_ms: number } } | { patterns: { field: string | null } };
}

export function search(request: SearchRequest, signal: AbortSignal): AsyncGenerator<Line> {
  const answer = lines("/v1/search", { body: request, signal });
  return request.follow ? endless(answer) : answer;
}

export interface Rows {
  columns: string[];
  rows: Json[][];
  warnings: string[];
}

/** Waits for all of an answer. */
export async function gather(answer: AsyncGenerator<Line>): Promise<Rows> {
  const all: Rows = { columns: [], rows: [], warnings: [] };
  for await (const line of answer) {
    if ("row" in line) all.rows.push(line.row);
    else if ("warning" in line) all.warnings.push(line.warning);
    else all.columns = line.columns;
  }
  return all;
}

export function tail(
  stream: string,
  since: string,
  where: string,
  signal: AbortSignal,
): AsyncGenerator<Line> {
  return endless(lines(streamPath(stream, "/tail", { since, where }), { signal }));
}

/** A server that is stopping ends a live answer as if it were whole. */
async function* endless(answer: AsyncGenerator<Line>): AsyncGenerator<Line> {
  yield* answer;
  throw new Failure("The server has stopped sending events.");
}

/** Ends quietly only if the answer was whole. */
async function* lines(path: string, options: Options): AsyncGenerator<Line> {
  const { body } = await request(path, options);
  const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (;;) {
    const chunk = await reader?.read().catch(() => undefined);
    if (!chunk || chunk.done) throw new Failure("The connection ended before the answer did.");
    const texts = chunk.value.split("\n");
    texts[0] = unfinished + texts[0];
    unfinished = texts.pop() ?? "";
    for (const text of texts.filter(Boolean)) {
      const line = parse(text, { keepsDecimals: true }) as Line | LastLine;
      if ("done" in line) return;
      if ("error" in line) throw new Failure(line.error);
      yield line;
    }
  }
}
