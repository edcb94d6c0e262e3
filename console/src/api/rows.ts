// The NDJSON that answers a query, a search or a tail.

import { Failure, type Options, request } from "./http";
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
  return lines("/v1/search", { body: request, signal });
}

/** Waits for all of an answer. */
export async function gather(answer: AsyncGenerator<Line>): Promise<{ rows: Json[][]; warnings: string[] }> {
  const [rows, warnings]: [Json[][], string[]] = [[], []];
  for await (const line of answer) {
    if ("row" in line) rows.push(line.row);
    else if ("warning" in line) warnings.push(line.warning);
  }
  return { rows, warnings };
}

export function tail(stream: string, since: string, signal: AbortSignal): AsyncGenerator<Line> {
  return lines(streamPath(stream, "/tail", { since }), { signal });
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
