import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { plain, stringify } from "../../api/json";
import { fieldTerm, quote } from "../../text/search";
import { Code } from "../../ui/Code";
import { Choice } from "../../ui/Controls";
import { ColumnButton, FilterButtons } from "./FieldButtons";
import { type Hit, messageField, textOf, traceId } from "./hit";
import { Marked } from "./Marked";
import { between } from "./range";
import { BLANK, USUAL_LINES, useView, viewUrl } from "./view";

/** How far on either side of an event the rest of its trace is looked for. */
const TRACE_REACH_MS = 3_600_000;

/** All of an event, and the ways on from it. */
export function Detail({ hit }: { hit: Hit }): VNode {
  const view = useView();
  const [shape, setShape] = useState("Fields");
  const id = traceId(hit);
  const around = {
    stream: hit.stream,
    producer: textOf(hit, "_producer"),
    seq: textOf(hit, "_seq"),
    time: textOf(hit, "_time"),
    lines: USUAL_LINES,
  };
  const range = between(hit.timeMs - TRACE_REACH_MS, hit.timeMs + TRACE_REACH_MS);
  return (
    <div class="stack tight">
      <div class="row spread">
        <div class="row">
          <a class="button small" href={viewUrl({ ...view, around })}>
            Lines around
          </a>
          {id && (
            <a
              class="button small"
              title={`Search every stream for ${id}`}
              href={viewUrl({ ...BLANK, query: quote(id), range, columns: view.columns }, "/explore")}
            >
              The whole trace
            </a>
          )}
        </div>
        <Choice label="Show as" options={["Fields", "JSON"]} value={shape} onChange={setShape} />
      </div>
      {shape === "JSON" ? <Code text={stringify(hit.event, 2)} /> : <Values hit={hit} />}
    </div>
  );
}

function Values({ hit }: { hit: Hit }): VNode {
  const message = messageField(hit);
  return (
    <>
      {message && (
        <pre class="quoted">
          <Marked field={message} text={textOf(hit, message)} />
        </pre>
      )}
      <dl class="values">
        {[...hit.fields].map(
          ([name, value]) =>
            name !== message && (
              <div key={name}>
                <dt>
                  <FilterButtons term={fieldTerm(name, value)} />
                  <ColumnButton field={name} />
                  <span class="muted">{name}</span>
                </dt>
                <dd>
                  <Marked field={name} text={plain(value)} />
                </dd>
              </div>
            ),
        )}
      </dl>
    </>
  );
}
