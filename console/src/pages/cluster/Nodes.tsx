import type { ComponentChildren, VNode } from "preact";
import type { BackendStatus, NodeStatus } from "../../api/types";
import { bytes, count, duration, NONE, orNone, rate } from "../../text/numbers";
import { Badge } from "../../ui/Badge";
import { Meter, Trouble } from "../../ui/Figures";
import { Card } from "../../ui/Page";
import { type Column, Table } from "../../ui/Table";

const DEGRADATIONS: Record<NodeStatus["degradation"], string> = {
  none: "none",
  p2_sampled: "P2 sampled",
  p2_paused: "P2 paused",
  p1_sampled: "P1 sampled, P2 paused",
  p1_paused: "P1 and P2 paused",
};

/** Only a node that is up, and that runs rules, has figures about them. */
const ofRules =
  (cell: Column<NodeStatus>["cell"]) =>
  (node: NodeStatus): ComponentChildren =>
    node.state === "up" && node.roles.includes("quality") ? cell(node) : <span class="faint">{NONE}</span>;

const NODES: Column<NodeStatus>[] = [
  {
    title: "Node",
    kind: "wide",
    cell: ({ node, state, roles }) => (
      <>
        <div class="row">
          <span class="name">{node}</span>
          <Badge state={state} tone={state === "up" ? undefined : "bad"} />
        </div>
        <small class="muted">{roles.join(", ")}</small>
      </>
    ),
  },
  { title: "Version", cell: ({ version }) => version },
  {
    title: "Rules busy",
    hint: "How much of the time that its rules could have, they take",
    cell: ofRules(({ busy_percent }) => (
      <span class="gauge">
        <Meter share={busy_percent / 100} tone={busy_percent >= 90 ? "warn" : undefined} /> {busy_percent}%
      </span>
    )),
  },
  {
    title: "Rule lag",
    kind: "number",
    cell: ofRules(({ lag_s }) => (lag_s > 0 ? duration(lag_s * 1000) : "0 s")),
  },
  {
    title: "Degradation",
    hint: "Whose rules it has cut back under overload",
    cell: ofRules(({ degradation }) => (
      <span class={degradation === "none" ? "faint" : "warn"}>{DEGRADATIONS[degradation]}</span>
    )),
  },
];

const BACKENDS: Column<BackendStatus>[] = [
  {
    title: "Server",
    kind: "wide",
    cell: ({ backend, state }) => (
      <div class="row">
        <span class="name">{backend}</span>
        <Badge state={state} />
      </div>
    ),
  },
  { title: "Points", kind: "number", cell: ({ points_per_s }) => orNone(points_per_s, rate) },
  { title: "Queries", kind: "number", cell: ({ queries_per_s }) => orNone(queries_per_s, rate) },
  { title: "Series", kind: "number", cell: ({ series }) => orNone(series, count) },
  { title: "Memory", kind: "number", cell: ({ memory_bytes }) => orNone(memory_bytes, bytes) },
  {
    title: "Backlog",
    kind: "number",
    hint: "The writes that the proxy holds for it, and how long the oldest has waited",
    cell: ({ backlog, backlog_s }) =>
      count(backlog) + (backlog_s > 0 ? `, ${duration(backlog_s * 1000)}` : ""),
  },
  { title: "Refused", kind: "number", cell: ({ refused }) => <Trouble value={refused} /> },
];

export function Nodes({ nodes }: { nodes: NodeStatus[] }): VNode {
  return (
    <Card title="Nodes">
      <Table columns={NODES} rows={nodes} keyOf={({ node }) => node} />
    </Card>
  );
}

export function Backends({ backends }: { backends: BackendStatus[] }): VNode {
  return (
    <Card title="InfluxDB">
      <Table columns={BACKENDS} rows={backends} keyOf={({ backend }) => backend} />
    </Card>
  );
}
