import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { has, may } from "../api/permits";
import { routes } from "../api/routes";
import type { AuditEntry } from "../api/types";
import { ONCE, SELDOM_MS, useLive } from "../state/live";
import { navigate, useParam, withParams } from "../state/location";
import { useIsAdmin, useSession } from "../state/session";
import { NONE } from "../text/numbers";
import { dayAndClock } from "../text/times";
import { Diff } from "../ui/Code";
import { Choice, Search } from "../ui/Controls";
import { Card, Page } from "../ui/Page";
import { Empty, Loaded } from "../ui/States";
import { type Column, Table } from "../ui/Table";

const PAGE = 100;
const ALL = "all";
const RANGES = ["1d", "7d", "30d", ALL];

/** The URL of the first page with other filters. */
const filtered = (params: Record<string, string | null>): string =>
  withParams({ before: null, limit: null, ...params });

const setFilter = (name: string, value: string): void =>
  navigate(filtered({ [name]: value || null }), { replace: true });

export function AuditLogPage(): VNode {
  return (
    <Page title="Audit log" summary="Who changed, erased or silenced what">
      {has(useSession().caller, "edit") ? (
        <Entries />
      ) : (
        <Empty title="The audit log needs the edit or admin scope">
          A stream's History tab shows who changed its YAML.
        </Empty>
      )}
    </Page>
  );
}

function Entries(): VNode {
  const { caller } = useSession();
  const isAdmin = useIsAdmin();
  const [stream] = useParam("stream");
  const [by] = useParam("by");
  const [since] = useParam("since");
  const [before] = useParam("before");
  const limit = Math.max(0, parseInt(useParam("limit")[0])) || PAGE;

  const isAllowed = isAdmin || (stream !== "" && may(caller, "edit", stream));
  const filter = { stream, by: by.trim(), since: since === ALL ? "" : since, before };
  const live = useLive(isAllowed ? routes.auditLog(filter, limit + 1) : null, SELDOM_MS);
  // A stream that has been deleted still has entries.
  const names = [...(useLive(routes.streams(), ONCE).data ?? []).map(({ stream }) => stream), stream];
  const streams = [...new Set(names)].filter((name) => name && may(caller, "edit", name));

  const filters = (
    <>
      <select
        aria-label="Stream"
        value={isAllowed ? stream : ""}
        onChange={(event) => setFilter("stream", event.currentTarget.value)}
      >
        <option value="">{isAdmin ? "All streams" : "Choose a stream"}</option>
        {streams.map((name) => (
          <option key={name}>{name}</option>
        ))}
      </select>
      <Choice
        label="Range"
        options={RANGES}
        value={since || ALL}
        onChange={(range) => setFilter("since", range === ALL ? "" : range)}
      />
      <Search
        label="Person or token"
        placeholder="Person or token, in full"
        value={by}
        onChange={(name) => setFilter("by", name)}
      />
    </>
  );
  return (
    <Card
      title="Entries"
      note={Date.parse(before) ? `before ${dayAndClock(before)}` : "newest first"}
      actions={filters}
    >
      {isAllowed ? (
        <Loaded live={live}>
          {(entries) => <EntryTable entries={entries} limit={limit} isFirstPage={!before} />}
        </Loaded>
      ) : (
        <Empty title="Choose one of your streams">
          You can see the entries of each stream that you may edit. Only an admin sees them all.
        </Empty>
      )}
    </Card>
  );
}

interface TableProps {
  /** One more than `limit`, if there are that many. */
  entries: AuditEntry[];
  limit: number;
  isFirstPage: boolean;
}

function EntryTable({ entries, limit, isFirstPage }: TableProps): VNode {
  // The entries of one request share a time, and `before` would skip the rest of them. So no page ends among
  // them, and a page that has nothing else grows instead.
  const next = entries[limit];
  const whole = entries.filter(({ at }) => at !== next?.at);
  const last = whole.at(-1);
  const rows = last ? whole : entries.slice(0, limit);
  const onward = last ? filtered({ before: last.at }) : withParams({ limit: String(10 * limit) });
  return (
    <>
      {rows.length > 0 ? (
        <Table columns={COLUMNS} rows={rows} keyOf={keyOf} />
      ) : (
        <Empty title="There are no entries">Try a longer range, or fewer filters.</Empty>
      )}
      {(next || !isFirstPage) && (
        <nav class="padded row" aria-label="Pages">
          {!isFirstPage && (
            <a class="button small" href={filtered({})}>
              Newest
            </a>
          )}
          {next && (
            <a class="button small" href={onward} onClick={() => last && scrollTo(0, 0)}>
              {last ? "Older" : "More"}
            </a>
          )}
        </nav>
      )}
    </>
  );
}

const keyOf = ({ at, by, action, stream, detail }: AuditEntry): string =>
  [at, by, action, stream, detail.split("\n", 1)].join(" ");

const COLUMNS: Column<AuditEntry>[] = [
  { title: "Action", kind: "wide", cell: (entry) => <Deed entry={entry} /> },
  { title: "Stream", cell: ({ stream }) => (stream ? <a href={filtered({ stream })}>{stream}</a> : NONE) },
  { title: "By", cell: ({ by }) => (by ? <a href={filtered({ by })}>{by}</a> : NONE) },
  { title: "When", kind: "number", cell: ({ at }) => <time dateTime={at}>{dayAndClock(at)}</time> },
];

function Deed({ entry: { action, detail, outcome } }: { entry: AuditEntry }): VNode {
  const [isOpen, setOpen] = useState(false);
  const [first, ...rest] = detail.trimEnd().split("\n");
  const summary = (
    <>
      <span class="name">{action}</span> <span class="muted">{first}</span>
      {outcome !== "done" && (
        <small class="line warn">Its outcome is unknown: it failed part-way, or is still running</small>
      )}
    </>
  );
  if (rest.length === 0) return <div class="deed">{summary}</div>;
  return (
    <details class="deed" onToggle={(event) => setOpen(event.currentTarget.open)}>
      <summary>{summary}</summary>
      {isOpen && <Diff diff={rest.join("\n")} />}
    </details>
  );
}
