import type { VNode } from "preact";
import type { Placement } from "../../api/types";
import { useParam } from "../../state/location";
import { NONE, rate } from "../../text/numbers";
import { streamUrl } from "../../text/url";
import { AddStream } from "../../ui/AddStream";
import { Badge } from "../../ui/Badge";
import { matches, Search } from "../../ui/Controls";
import { Trouble, Unknown } from "../../ui/Figures";
import { Card } from "../../ui/Page";
import { Empty } from "../../ui/States";
import { type Column, Table } from "../../ui/Table";

/** A stream with no rules has no `checking` either, but its lag is known. */
export const isCheckingUnknown = ({ checking, rule_lag }: Placement): boolean =>
  checking === null && rule_lag === null;

const PLACEMENTS: Column<Placement>[] = [
  {
    title: "Stream",
    kind: "wide",
    cell: ({ stream, priority, paused = [] }) => (
      <>
        <a class="name" href={streamUrl(stream)}>
          {stream}
        </a>{" "}
        <small class="muted">{priority}</small>
        {paused.map((sink) => (
          <small key={sink} class="line warn">
            Sink {sink} is paused
          </small>
        ))}
      </>
    ),
  },
  { title: "Tier", cell: ({ tier }) => tier },
  { title: "Events", kind: "number", cell: (row) => (row.rate === null ? <Unknown /> : rate(row.rate)) },
  { title: "Reserved", kind: "number", cell: ({ reserved }) => (reserved > 0 ? rate(reserved) : NONE) },
  { title: "Collectors", cell: ({ collectors }) => <Names names={collectors} /> },
  { title: "Workers", cell: ({ workers }) => <Names names={workers} /> },
  { title: "Sink lag", kind: "number", cell: ({ sink_lag }) => <Trouble value={sink_lag} /> },
  { title: "Rule lag", kind: "number", cell: ({ rule_lag }) => <Trouble value={rule_lag} /> },
  {
    title: "Checking",
    cell: (row) =>
      isCheckingUnknown(row) ? (
        <Badge state="unknown" />
      ) : row.checking ? (
        <Badge state={row.checking} />
      ) : (
        NONE
      ),
  },
];

export function Placements({ streams }: { streams: Placement[] }): VNode {
  const [search, setSearch] = useParam("q");
  const found = streams.filter((row) =>
    matches(search, row.stream, row.tier, ...row.collectors, ...row.workers),
  );
  return (
    <Card
      title="Placements"
      actions={
        <Search
          label="Search by stream, tier or node"
          placeholder="Stream, tier or node"
          value={search}
          onChange={setSearch}
        />
      }
    >
      {found.length > 0 ? (
        <Table columns={PLACEMENTS} rows={found} keyOf={({ stream }) => stream} />
      ) : (
        <Empty title={search ? "No placement matches" : "There are no streams yet"}>
          {search ? "Try part of a name." : <AddStream />}
        </Empty>
      )}
    </Card>
  );
}

function Names({ names }: { names: string[] }): VNode {
  return <>{names.length > 0 ? names.map((name) => <div key={name}>{name}</div>) : NONE}</>;
}
