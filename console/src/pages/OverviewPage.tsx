import type { VNode } from "preact";
import { routes } from "../api/routes";
import type { Alert, Health, StreamOverview } from "../api/types";
import { useLive } from "../state/live";
import { useParam } from "../state/location";
import { useMayAddStreams, useSession } from "../state/session";
import { compact, count, duration, knownSum, orNone, percent, rate, UNKNOWN } from "../text/numbers";
import { describeGroup, incidentOf } from "../text/rules";
import { alertUrl, streamUrl } from "../text/url";
import { AddStream } from "../ui/AddStream";
import { Badge, VerdictCounts } from "../ui/Badge";
import { matches, Search } from "../ui/Controls";
import { Ago, Sparkline, Trouble, Unknown } from "../ui/Figures";
import { Icon } from "../ui/Icon";
import { Card, Page, type Tile, Tiles } from "../ui/Page";
import { Empty, Loaded } from "../ui/States";
import { type Column, Table } from "../ui/Table";

const SHOWN_ALERTS = 3;

export function OverviewPage(): VNode {
  const live = useLive(routes.overview());
  const mayAdd = useMayAddStreams();
  const { alerts } = useSession();
  const firing = alerts.data?.filter(({ state }) => state === "firing");
  return (
    <Page title="Streams" summary="The last 15 minutes, the least healthy first" actions={<AddStream />}>
      <Loaded live={live}>
        {(streams) =>
          streams.length === 0 ? (
            <Empty title="There are no streams yet">
              {mayAdd ? (
                <p>
                  <a href="/new">Send your first events</a> with curl, the agent or an SDK. To look around
                  first, run <code>lancer serve --demo</code>.
                </p>
              ) : (
                "Your token can only read, and shows only the streams that it was made for."
              )}
            </Empty>
          ) : (
            <>
              <Totals streams={streams} firing={alerts.failure ? undefined : firing?.length} />
              {firing && firing.length > 0 && <Firing alerts={firing} />}
              <Streams streams={streams} />
            </>
          )
        }
      </Loaded>
    </Page>
  );
}

function Totals({ streams, firing }: { streams: StreamOverview[]; firing?: number }): VNode {
  const having = (wanted: Health): number => streams.filter(({ health }) => health === wanted).length;
  const [failing, unknown] = [having("failing"), having("unknown")];
  function total(key: "rate" | "sink_lag"): Pick<Tile, "value" | "tone"> {
    const values = streams.map((stream) => stream[key]);
    return { value: knownSum(values, compact), tone: values.includes(null) && "warn" };
  }
  return (
    <Tiles
      tiles={[
        { label: "Events", ...total("rate"), note: "a second" },
        {
          label: "Failing streams",
          value: count(failing),
          note: `of ${count(streams.length)}${unknown > 0 ? `, and ${count(unknown)} unknown` : ""}`,
          tone: failing > 0 ? "bad" : unknown > 0 && "warn",
        },
        {
          label: "Firing alerts",
          value: firing === undefined ? UNKNOWN : count(firing),
          tone: Boolean(firing) && "bad",
        },
        { label: "Sink lag", ...total("sink_lag"), note: "events" },
      ]}
    />
  );
}

function Firing({ alerts }: { alerts: Alert[] }): VNode {
  return (
    <nav class="firing" aria-label="Firing alerts">
      {alerts.slice(0, SHOWN_ALERTS).map((alert) => (
        <a key={`${alert.stream} ${alert.rule} ${describeGroup(alert.group)}`} href={alertUrl(alert)}>
          <Icon name="alerts" />
          <span>
            <strong>
              {alert.stream}: {incidentOf(alert) ?? alert.rule}
            </strong>{" "}
            {incidentOf(alert) ? "began" : "began to fail"} <Ago at={alert.since} />
            {!incidentOf(alert) && describeGroup(alert.group) && ` for ${describeGroup(alert.group)}`}
          </span>
          <Icon name="right" />
        </a>
      ))}
      {alerts.length > SHOWN_ALERTS && <a href="/alerts">See all {count(alerts.length)} firing alerts</a>}
    </nav>
  );
}

const COLUMNS: Column<StreamOverview>[] = [
  {
    title: "Stream",
    kind: "wide",
    cell: ({ stream, owner, priority, health, problems }) => (
      <>
        <div class="row">
          <a class="name" href={streamUrl(stream)}>
            {stream}
          </a>
          <Badge state={health} />
        </div>
        <small class="muted">{[priority, owner, ...problems].filter(Boolean).join(" · ")}</small>
      </>
    ),
  },
  {
    title: "Volume",
    cell: ({ rate, minutes }) => (rate === null ? <Unknown /> : <Sparkline values={minutes} />),
  },
  { title: "Events", kind: "number", cell: (row) => (row.rate === null ? <Unknown /> : rate(row.rate)) },
  {
    title: "Loss",
    kind: "number",
    hint: "Events that went missing before the gateway, or that the worst sink lost",
    cell: ({ loss_percent, rate }) =>
      rate === null && !loss_percent ? (
        <Unknown />
      ) : (
        <span class={loss_percent ? "bad" : "faint"}>{orNone(loss_percent, percent)}</span>
      ),
  },
  {
    title: "Delay",
    kind: "number",
    hint: "From an event's own time to its commit, at the slowest sink",
    cell: ({ delay_ms, rate }) => (rate === null ? <Unknown /> : orNone(delay_ms, duration)),
  },
  {
    title: "Sink lag",
    kind: "number",
    hint: "Events that the slowest sink has not committed",
    cell: ({ sink_lag }) => <Trouble value={sink_lag} />,
  },
  {
    title: "Rules",
    cell: ({ stream, rules }) => (
      <a href={streamUrl(stream, "rules")}>
        <VerdictCounts verdicts={rules} />
      </a>
    ),
  },
];

function Streams({ streams }: { streams: StreamOverview[] }): VNode {
  const [search, setSearch] = useParam("q");
  const found = streams.filter(({ stream, owner }) => matches(search, stream, owner));
  return (
    <Card
      title="All streams"
      note={search && `${count(found.length)} of ${count(streams.length)}`}
      actions={<Search label="Search by name or owner" value={search} onChange={setSearch} />}
    >
      {found.length > 0 ? (
        <Table columns={COLUMNS} rows={found} keyOf={({ stream }) => stream} />
      ) : (
        <Empty title="No stream matches">Try part of a name or of an owner.</Empty>
      )}
    </Card>
  );
}
