import { useEffect, useState } from "preact/hooks";
import { Failure } from "../../api/failure";
import type { Json } from "../../api/json";
import { query } from "../../api/rows";

/** What a page can hold with ease. `lancer query` streams any number. */
export const MAX_ROWS = 100_000;

export interface Answer {
  columns: string[];
  rows: Json[][];
  warnings: string[];
  /** Whether there were more than `MAX_ROWS`. */
  isCut: boolean;
  tookMs: number;
}

export interface Run {
  sql: string;
}

/** What came of a run, and neither while it lasts. Another run, or none, stops it. */
export function useAnswer(run: Run | null): { answer?: Answer; failure?: Failure } {
  const [outcome, setOutcome] = useState<{ run?: Run; answer?: Answer; failure?: Failure }>({});
  useEffect(() => {
    if (!run) return;
    const stop = new AbortController();
    collect(run.sql, stop.signal)
      .then((answer) => setOutcome({ run, answer }))
      .catch((cause) => stop.signal.aborted || setOutcome({ run, failure: Failure.from(cause) }))
      .finally(() => stop.abort());
    return () => stop.abort();
  }, [run]);
  return outcome.run === run ? outcome : {};
}

async function collect(sql: string, signal: AbortSignal): Promise<Answer> {
  const startedMs = performance.now();
  const answer: Answer = { columns: [], rows: [], warnings: [], isCut: false, tookMs: 0 };
  for await (const line of query(sql, signal)) {
    if ("columns" in line) answer.columns = line.columns;
    else if ("warning" in line) answer.warnings.push(line.warning);
    else if (answer.rows.length < MAX_ROWS) answer.rows.push(line.row);
    else {
      answer.isCut = true;
      break;
    }
  }
  return { ...answer, tookMs: performance.now() - startedMs };
}
