import type { VNode } from "preact";
import { useCallback, useState } from "preact/hooks";
import { gather, search } from "../../api/rows";
import { count, counted, percent, sum } from "../../text/numbers";
import { patternTerms, withTerm } from "../../text/search";
import { dayAndClock } from "../../text/times";
import { Button } from "../../ui/Button";
import { Ago, Sparkline } from "../../ui/Figures";
import { clip } from "../../ui/Grid";
import { Empty, Loaded, Warnings } from "../../ui/States";
import { type Column, Table } from "../../ui/Table";
import type { Run } from "./hits";
import { useLoaded } from "../../state/loaded";
import { boundsOf, spanOf } from "./range";
import { change, type View, viewUrl } from "./view";

type Row = [template: string, events: number, first: string, last: string, trend: number[], example: string];

const PAGE = 100;
/** What the server calls the messages that it has no room to tell apart. */
const OTHER = "(other)";

/** Chooses the field that patterns are found in. */
export function PatternField({ field, fields }: { field: string; fields: string[] }): VNode {
  return (
    <select
      aria-label="Find patterns in"
      value={field}
      onChange={(event) => change({ patternField: event.currentTarget.value })}
    >
      <option value="">In the message</option>
      {[...new Set([...fields, field])].filter(Boolean).map((name) => (
        <option key={name} value={name}>
          In {name}
        </option>
      ))}
    </select>
  );
}

export function Patterns({ run, view }: { run: Run; view: View }): VNode {
  const field = view.patternField;
  const load = useCallback(
    async (signal: AbortSignal) => {
      const { query, streams, range } = run;
      const summary = { patterns: { field: field || null } };
      const request = { query, streams, ...boundsOf(spanOf(range, Date.now())), summary };
      const { rows, warnings } = await gather(search(request, signal));
      return { rows: (rows as Row[]).sort((a, b) => b[1] - a[1]), warnings };
    },
    [run, field],
  );
  const [shown, setShown] = useState(PAGE);
  return (
    <Loaded live={useLoaded(load, run.isLive)}>
      {({ rows, warnings }) => (
        <>
          <Warnings warnings={warnings} />
          {rows.length === 0 ? (
            <Empty title="No patterns">Choose a field that has text.</Empty>
          ) : (
            <>
              <Table
                columns={columns(view, sum(rows.map(([, events]) => events)))}
                rows={rows.slice(0, shown)}
                keyOf={([template]) => template}
              />
              <footer class="row padded muted">
                {rows.length > shown && `${count(shown)} of `}
                {counted(rows.length, "pattern")}
                {rows.length > shown && <Button onClick={() => setShown(shown + PAGE)}>Show more</Button>}
              </footer>
            </>
          )}
        </>
      )}
    </Loaded>
  );
}

const columns = (view: View, total: number): Column<Row>[] => [
  {
    title: "Count",
    kind: "number",
    cell: ([, events]) => (
      <>
        {count(events)} <small class="line faint">{percent((100 * events) / total)}</small>
      </>
    ),
  },
  { title: "Trend", cell: ([, , , , trend]) => <Sparkline values={trend} /> },
  { title: "Pattern", kind: "wide", cell: (row) => <Pattern row={row} view={view} /> },
  { title: "Last seen", cell: ([, , , last]) => <Ago at={last} /> },
];

function Pattern({ row: [template, , first, , , example], view }: { row: Row; view: View }): VNode {
  const terms = template === OTHER ? [] : patternTerms(template, view.patternField);
  const text = template.split(/(<\*>)/).map((part, at) => (at % 2 ? <var key={at}>{part}</var> : part));
  const href = viewUrl({ ...view, mode: "events", query: terms.reduce(withTerm, view.query) });
  return (
    <div class="pattern mono" title={`First seen ${dayAndClock(first)}`}>
      {terms.length > 0 ? <a href={href}>{text}</a> : <span>{text}</span>}
      <small class="muted">{clip(example)}</small>
    </div>
  );
}
