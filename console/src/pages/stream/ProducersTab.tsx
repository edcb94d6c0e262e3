import type { VNode } from "preact";
import { routes } from "../../api/routes";
import type { AgentStatus, ProducerStatus } from "../../api/types";
import { SELDOM_MS, useLive } from "../../state/live";
import { bytes, count, NONE } from "../../text/numbers";
import { withQuery } from "../../text/url";
import { Badge } from "../../ui/Badge";
import { Ago, Trouble } from "../../ui/Figures";
import { Card } from "../../ui/Page";
import { Empty, Loaded } from "../../ui/States";
import { type Column, Table } from "../../ui/Table";

const PRODUCERS: Column<ProducerStatus>[] = [
  { title: "Producer", kind: "wide", cell: ({ producer }) => <code>{producer}</code> },
  { title: "Host", cell: ({ host }) => host ?? NONE },
  {
    title: "State",
    hint: "A silent one has sent nothing for five minutes. It may simply have ended",
    cell: ({ silent }) => <Badge state={silent ? "silent" : "active"} />,
  },
  { title: "Events", kind: "number", hint: "Those that have come", cell: ({ events }) => count(events) },
  {
    title: "Missing",
    kind: "number",
    hint: "Gaps in its numbers, and what it says it dropped",
    cell: ({ missing }) => <Trouble value={missing} tone="bad" />,
  },
  { title: "Last seen", kind: "number", cell: ({ last_seen }) => <Ago at={last_seen} /> },
];

const AGENTS: Column<AgentStatus>[] = [
  {
    title: "Host",
    kind: "wide",
    cell: ({ host, version, problems }) => (
      <>
        <span class="name">{host}</span> <small class="muted">{version}</small>
        {problems.map((problem) => (
          <small key={problem} class="line bad">
            {problem}
          </small>
        ))}
      </>
    ),
  },
  { title: "State", cell: ({ state }) => <Badge state={state} /> },
  { title: "Files", kind: "number", cell: ({ files }) => count(files) },
  { title: "Unread", kind: "number", cell: ({ unread_bytes }) => bytes(unread_bytes) },
  { title: "Spooled", kind: "number", cell: ({ spooled }) => <Trouble value={spooled} /> },
  { title: "Last report", kind: "number", cell: ({ last_seen }) => <Ago at={last_seen} /> },
];

export function ProducersTab({ stream }: { stream: string }): VNode {
  const producers = useLive(routes.producers(stream));
  const agents = useLive(routes.agents(), SELDOM_MS);
  return (
    <>
      <Card title="Agents" note="worst first">
        <Loaded live={agents}>
          {(all) => {
            const own = all.filter((agent) => agent.stream === stream);
            if (own.length > 0) return <Table columns={AGENTS} rows={own} keyOf={({ host }) => host} />;
            return (
              <Empty title="No agent reports on this stream">
                <a href={withQuery("/new", { stream, via: "agent" })}>Follow a host's files with the agent</a>
              </Empty>
            );
          }}
        </Loaded>
      </Card>
      <Card title="Producers" note="each run of an SDK, an agent or lancer send; the newest 200">
        <Loaded live={producers}>
          {(all) =>
            all.length > 0 ? (
              <Table columns={PRODUCERS} rows={all} keyOf={({ producer }) => producer} />
            ) : (
              <Empty title="No producer has numbered its events">
                <p>
                  Plain HTTP and syslog do not.{" "}
                  <a href={withQuery("/new", { stream, via: "typescript" })}>An SDK</a> does, so that the
                  ledger sees what is lost on the way.
                </p>
              </Empty>
            )
          }
        </Loaded>
      </Card>
    </>
  );
}
