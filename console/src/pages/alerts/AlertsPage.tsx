import type { VNode } from "preact";
import { routes } from "../../api/routes";
import type { Alert } from "../../api/types";
import { ONCE, useLive } from "../../state/live";
import { useParam } from "../../state/location";
import { useSession } from "../../state/session";
import { describeGroup } from "../../text/rules";
import { Choice, matches, Search, Tabs } from "../../ui/Controls";
import { Card, Page } from "../../ui/Page";
import { Empty, Loaded, NoSuchPage } from "../../ui/States";
import { Table } from "../../ui/Table";
import { ACTIVE, CHANGES } from "./columns";
import { Receivers } from "./Receivers";
import { Silences } from "./Silences";

const RANGES = ["1h", "1d", "7d", "14d"];
const MOST_CHANGES = 500;

const keyOf = ({ stream, rule, group }: Alert): string => `${stream} ${rule} ${describeGroup(group)}`;

const TABS = [
  { name: "", title: "Active", View: Active },
  { name: "history", title: "History", View: History },
  { name: "silences", title: "Silences", View: Silences },
  { name: "receivers", title: "Receivers", View: Receivers },
];

export function AlertsPage({ tab = "" }: { tab?: string }): VNode {
  const tabs = TABS.map(({ name, title }) => ({
    title,
    href: `/alerts${name && `/${name}`}`,
    isCurrent: name === tab,
  }));
  const View = TABS.find(({ name }) => name === tab)?.View ?? NoSuchPage;
  return (
    <Page title="Alerts" summary="One for each group of a rule that fails">
      <Tabs label="Alerts" tabs={tabs} />
      <View />
    </Page>
  );
}

function Active(): VNode {
  const { alerts } = useSession();
  const [search, setSearch] = useParam("q");
  return (
    <Card
      title="Firing or pending"
      actions={<Search label="Search alerts" value={search} onChange={setSearch} />}
    >
      <Loaded live={alerts}>
        {(all) => {
          const found = all.filter((alert) => matches(search, keyOf(alert)));
          if (found.length > 0) return <Table columns={ACTIVE} rows={found} keyOf={keyOf} />;
          if (all.length > 0) return <Empty title="No alert matches">Try a stream, a rule or a group.</Empty>;
          return (
            <Empty title="Nothing is failing">
              <a href="/alerts/history">See what has fired before</a>
            </Empty>
          );
        }}
      </Loaded>
    </Card>
  );
}

function History(): VNode {
  const [since, setSince] = useParam("since", "7d");
  const [stream, setStream] = useParam("stream");
  const live = useLive(routes.alertHistory(since, stream));
  const streams = useLive(routes.streams(), ONCE).data ?? [];
  const filters = (
    <>
      <select aria-label="Stream" value={stream} onChange={(event) => setStream(event.currentTarget.value)}>
        <option value="">All streams</option>
        {streams.map(({ stream }) => (
          <option key={stream}>{stream}</option>
        ))}
      </select>
      <Choice label="Range" options={RANGES} value={since} onChange={setSince} />
    </>
  );
  return (
    <Card
      title="Fired or ended"
      note={live.data?.length === MOST_CHANGES ? `the newest ${MOST_CHANGES}` : "newest first"}
      actions={filters}
    >
      <Loaded live={live}>
        {(changes) =>
          changes.length > 0 ? (
            <Table
              columns={CHANGES}
              rows={changes}
              keyOf={(change) => `${change.at} ${change.state} ${keyOf(change)}`}
            />
          ) : (
            <Empty title="No alert fired or ended in this range">
              For older ones, choose a longer range.
            </Empty>
          )
        }
      </Loaded>
    </Card>
  );
}
