// Values that did not fit their column. The column keeps its type, so the list of changes cannot show them.

import type { VNode } from "preact";
import { useCallback } from "preact/hooks";
import { isObject, type Json, leaves, parse, plain, stringify } from "../../api/json";
import { gather, query } from "../../api/rows";
import type { ColumnInfo } from "../../api/types";
import { useLoaded } from "../../state/loaded";
import { count } from "../../text/numbers";
import { identifier } from "../../text/sql";
import { sqlUrl } from "../../text/url";
import { Ago } from "../../ui/Figures";
import { Card } from "../../ui/Page";
import { FailureNotice } from "../../ui/States";
import { type Column, Table } from "../../ui/Table";

const MOST_EVENTS = 1_000;
const EXAMPLE_LENGTH = 80;

interface Misfit {
  field: string;
  /** The type of its column, if it has one. */
  type?: string;
  arrivesAs: string;
  events: number;
  example: Json;
  lastSeen: string;
}

const COLUMNS: Column<Misfit>[] = [
  {
    title: "Field",
    kind: "wide",
    cell: ({ field, example }) => (
      <>
        <code>{field}</code> <small class="mono muted">{stringify(example).slice(0, EXAMPLE_LENGTH)}</small>
      </>
    ),
  },
  { title: "Column", cell: ({ type }) => (type ? <span class="tag">{type}</span> : "none") },
  { title: "Arrives as", cell: ({ arrivesAs }) => <span class="warn">{arrivesAs}</span> },
  { title: "Events", kind: "number", cell: ({ events }) => count(events) },
  { title: "Last seen", kind: "number", cell: ({ lastSeen }) => <Ago at={lastSeen} /> },
];

const sqlOf = (stream: string, columns: string): string =>
  `select ${columns}\nfrom ${identifier(stream)}\nwhere _extra is not null and _received > now() - interval '1 hour'\norder by _received desc\nlimit ${MOST_EVENTS}`;

export function Misfits({ stream, columns }: { stream: string; columns: ColumnInfo[] }): VNode {
  const load = useCallback(
    (signal: AbortSignal) => gather(query(sqlOf(stream, "_received, _extra"), signal)),
    [stream],
  );
  const { data, failure } = useLoaded(load, true);
  const misfits = misfitsOf(data?.rows ?? [], columns);
  if (misfits.length === 0) return <FailureNotice failure={failure} />;
  const among =
    data?.rows.length === MOST_EVENTS ? `the newest ${count(MOST_EVENTS)} such events` : "the last hour";
  return (
    <Card
      title="Values that do not fit"
      note={`in ${among}; they are kept in _extra`}
      actions={
        <a class="button small" href={sqlUrl(sqlOf(stream, "*"))}>
          Query them
        </a>
      }
    >
      <Table columns={COLUMNS} rows={misfits} keyOf={({ field, arrivesAs }) => `${field} ${arrivesAs}`} />
    </Card>
  );
}

/** `rows` have a time and an `_extra`, the newest first. */
function misfitsOf(rows: Json[][], columns: ColumnInfo[]): Misfit[] {
  const types = new Map(columns.map(({ field, type }) => [field, type]));
  const typeOf = (path: string): string | undefined =>
    types.get(path) ?? (columns.some(({ field }) => field?.startsWith(`${path}.`)) ? "object" : undefined);
  const found = new Map<string, Misfit>();
  for (const [received = null, text = null] of rows) {
    const extra = typeof text === "string" ? (parse(text, { keepsDecimals: true }) as Json) : text;
    if (!isObject(extra)) continue;
    for (const [field, example] of leaves(extra, (path) => types.has(path))) {
      const arrivesAs = kindOf(example);
      const key = `${field} ${arrivesAs}`;
      const misfit = found.get(key) ?? {
        field,
        type: typeOf(field),
        arrivesAs,
        events: 0,
        example,
        lastSeen: plain(received),
      };
      found.set(key, { ...misfit, events: misfit.events + 1 });
    }
  }
  return [...found.values()].sort((a, b) => b.events - a.events);
}

function kindOf(value: Json): string {
  if (value === null) return "null";
  if (Array.isArray(value)) return "list";
  if (isObject(value)) return "object";
  if (typeof value === "string") return "string";
  if (typeof value === "boolean") return "bool";
  return /^-?\d+$/.test(String(value)) ? "int" : "float";
}
