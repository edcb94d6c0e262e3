import type { VNode } from "preact";
import { routes } from "../../api/routes";
import type { StreamOverview, StreamSpec } from "../../api/types";
import { useDraft } from "../../state/drafts";
import { useLive } from "../../state/live";
import { useParam } from "../../state/location";
import { counted, rate } from "../../text/numbers";
import { newestEvents } from "../../text/sql";
import { sqlUrl, streamUrl } from "../../text/url";
import { Badge } from "../../ui/Badge";
import { Tabs } from "../../ui/Controls";
import { Icon } from "../../ui/Icon";
import { Page } from "../../ui/Page";
import { Empty, Loaded, NoSuchPage } from "../../ui/States";
import { RulesTab } from "../rules/RulesTab";
import { EditTab } from "../spec/EditTab";
import { HistoryTab } from "../spec/HistoryTab";
import { DeadLettersTab } from "./DeadLettersTab";
import { Erase } from "./Erase";
import { EventsTab } from "./EventsTab";
import { Path } from "./Path";
import { ProducersTab } from "./ProducersTab";
import { QuarantineTab } from "./QuarantineTab";
import { SchemaTab } from "./SchemaTab";
import { TrafficCharts } from "./TrafficCharts";
import { Verify } from "./Verify";

const TABS = [
  ["", "Traffic"],
  ["rules", "Rules"],
  ["events", "Events"],
  ["schema", "Schema"],
  ["producers", "Producers"],
  ["dead-letters", "Dead letters"],
  ["quarantine", "Quarantine"],
  ["storage", "Storage"],
  ["edit", "Edit"],
  ["history", "History"],
] as const;

export function StreamPage({ stream, tab }: { stream: string; tab?: string }): VNode {
  const spec = useLive(routes.spec(stream));
  const all = useLive(routes.overview());
  const overview = all.data?.find((one) => one.stream === stream);
  const [rule] = useParam("rule");
  const current = tab ?? (rule ? "rules" : "");

  const failing = (overview?.rules.fail ?? 0) + (overview?.rules.error ?? 0);
  const marks: Record<string, VNode | false | undefined> = {
    rules: failing > 0 && (
      <span class="pill bad" title="Failing rules">
        {failing}
      </span>
    ),
    edit: useDraft(stream) && <span class="pill warn">draft</span>,
  };
  const tabs = TABS.map(([name, title]) => ({
    title,
    href: streamUrl(stream, name),
    isCurrent: name === current,
    mark: marks[name],
  }));

  if (spec.failure?.status === 404 || spec.failure?.status === 403) {
    return (
      <Page title={stream}>
        <Empty title="This stream cannot be shown">
          <p role="alert">{spec.failure.message}</p>
          <a href="/">See all streams</a>
        </Empty>
      </Page>
    );
  }
  const query = (
    <a class="button" href={sqlUrl(newestEvents(stream))}>
      <Icon name="sql" />
      Query
    </a>
  );
  return (
    <Page
      title={stream}
      status={overview && <Badge state={all.failure ? "unknown" : overview.health} />}
      summary={summary(spec.data, all.failure ? undefined : overview)}
      actions={query}
    >
      <Tabs label="This stream" tabs={tabs} />
      <Loaded live={spec}>{(spec) => <CurrentTab tab={current} spec={spec} />}</Loaded>
    </Page>
  );
}

function summary(spec?: StreamSpec, overview?: StreamOverview): string {
  if (!spec) return "…";
  const facts = [
    spec.priority,
    spec.owner,
    counted(spec.partitions ?? 1, "partition"),
    overview && (overview.rate === null ? "rate unknown" : rate(overview.rate)),
  ];
  return [...facts, ...(overview?.problems ?? [])].filter(Boolean).join(" · ");
}

function CurrentTab({ tab, spec }: { tab: string; spec: StreamSpec }): VNode {
  const { stream } = spec;
  switch (tab) {
    case "rules":
      return <RulesTab stream={stream} />;
    case "events":
      return <EventsTab stream={stream} />;
    case "schema":
      return <SchemaTab stream={stream} />;
    case "producers":
      return <ProducersTab stream={stream} />;
    case "dead-letters":
      return <DeadLettersTab spec={spec} />;
    case "quarantine":
      return <QuarantineTab stream={stream} />;
    case "storage":
      return (
        <div class="halves">
          <Verify stream={stream} />
          <Erase stream={stream} />
        </div>
      );
    case "edit":
      return <EditTab stream={stream} />;
    case "history":
      return <HistoryTab stream={stream} />;
    case "":
      return (
        <>
          <Path spec={spec} />
          <TrafficCharts stream={stream} />
        </>
      );
    default:
      return <NoSuchPage />;
  }
}
