import { useEffect, useState } from "preact/hooks";
import { validate } from "../../api/commands";
import { Failure } from "../../api/failure";
import type { Applied } from "../../api/types";
import type { Mark } from "../../ui/editor/Editor";

const TYPING_PAUSE_MS = 350;
const RETRY_MS = 3_000;

export interface Validation {
  /** The text that it is about, and the revision that this was compared with. */
  yaml: string;
  revision: number;
  applied?: Applied;
  error?: string;
  marks: Mark[];
}

/** The server's last word on a stream's YAML, which it is asked for whenever the typing pauses. */
export function useValidation(stream: string, yaml: string | null, revision: number): Validation | undefined {
  const [validation, setValidation] = useState<Validation>();
  useEffect(() => {
    if (yaml === null) return setValidation(undefined);
    const stop = new AbortController();
    let timer = window.setTimeout(() => void check(yaml), TYPING_PAUSE_MS);

    async function check(yaml: string): Promise<void> {
      try {
        const applied = onlyStream(stream, await validate(stream, yaml, stop.signal));
        setValidation({ yaml, revision, applied, marks: marksOf(applied.warnings, "warn") });
      } catch (cause) {
        if (stop.signal.aborted) return;
        const { message, status } = Failure.from(cause);
        setValidation({ yaml, revision, error: message, marks: marksOf([message], "bad") });
        if (status === 0 || status >= 500) timer = window.setTimeout(() => void check(yaml), RETRY_MS);
      }
    }

    return () => {
      stop.abort();
      clearTimeout(timer);
    };
  }, [stream, yaml, revision]);
  return validation;
}

/** Only this stream's revision is guarded, so anything else in the text could be overwritten unawares. */
function onlyStream(stream: string, all: Applied[]): Applied {
  const other = all.find(({ kind, name }) => kind !== "stream" || name !== stream);
  if (all[0] && !other) return all[0];
  const found = other ? `${other.kind} ${other.name}` : "nothing";
  throw new Failure(
    `This editor changes only stream ${stream}, and the text describes ${found}. Use lancer apply for that.`,
    400,
  );
}

/** The server's messages start with `FILE:LINE:COLUMN`. */
function marksOf(messages: string[], tone: Mark["tone"]): Mark[] {
  const lines = messages.flatMap((message) => /\.yaml:(\d+):\d+/.exec(message)?.[1] ?? []);
  return lines.map((line) => ({ line: Number(line), tone }));
}
