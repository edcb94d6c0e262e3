import type { VNode } from "preact";
import { routes } from "../api/routes";
import type { Figure, Report, StreamReport } from "../api/types";
import { SELDOM_MS, useLive } from "../state/live";
import { useParam } from "../state/location";
import { bytes, compact, count, counted, orNone, percent, sum } from "../text/numbers";
import { rangeFrom } from "../text/ranges";
import { addDays, day as dayOf, isDay, longDay } from "../text/times";
import { ruleUrl, streamUrl } from "../text/url";
import { VerdictCounts } from "../ui/Badge";
import { Button } from "../ui/Button";
import { matches, Search } from "../ui/Controls";
import { Card, Page, type Tile, Tiles } from "../ui/Page";
import { Empty, Loaded, Notice } from "../ui/States";
import { type Column, Table } from "../ui/Table";

const SHOWN_RULES = 3;

/** A stream's day begins at most this long before UTC's. */
const EARLIEST_ZONE_MS = 14 * 3_600_000;

const COMPARISONS = [
  ["day", "day_over_day"],
  ["week", "week_over_week"],
  ["month", "month_over_month"],
] as const;

const columns = (day: string): Column<StreamReport>[] => [
  { title: "Stream", kind: "wide", cell: (report) => <Summary day={day} report={report} /> },
  { title: "Events", kind: "number", cell: ({ events }) => <Compared figure={events} format={count} /> },
  { title: "Bytes", kind: "number", cell: (report) => <Compared figure={report.bytes} format={bytes} /> },
  {
    title: "Lost",
    kind: "number",
    hint: "Events that went missing before the gateway, or that the worst sink lost",
    cell: ({ lost, loss_percent }) => (
      <Compared
        figure={lost}
        isTrouble
        format={(value) => (loss_percent ? `${count(value)} (${percent(loss_percent)})` : count(value))}
      />
    ),
  },
  {
    title: "Dead letters",
    kind: "number",
    cell: (report) => <Compared figure={report.dead_lettered} format={count} isTrouble />,
  },
  {
    title: "Failed windows",
    kind: "number",
    cell: (report) => <Compared figure={report.failed_windows} format={count} isTrouble />,
  },
];

export function ReportsPage(): VNode {
  const [chosen, choose] = useParam("day");
  const live = useLive(routes.report(chosen), SELDOM_MS);
  const today = dayOf(Date.now());
  const day = [chosen, live.data?.day ?? ""].find(isDay) ?? addDays(today, -1);
  const isNoDay = chosen !== "" && !isDay(chosen);
  const picker = (
    <>
      <Button icon="left" onClick={() => choose(addDays(day, -1))}>
        <span class="unseen">The day before</span>
      </Button>
      <input
        type="date"
        aria-label="Day"
        value={isNoDay ? "" : day}
        onChange={({ currentTarget: { value } }) => value && choose(value)}
      />
      <Button icon="right" onClick={() => choose(addDays(day, 1))}>
        <span class="unseen">The day after</span>
      </Button>
      <Button onClick={() => choose(today)}>Today</Button>
    </>
  );
  return (
    <Page
      title="Daily report"
      summary={
        isNoDay ? "There is no such day" : `${longDay(live.data?.day ?? day)}, in each stream's own zone`
      }
      actions={picker}
    >
      <Loaded live={live}>
        {(report) =>
          report.streams.some(
            ({ events, lost, failed_windows }) => events.value + lost.value + failed_windows.value > 0,
          ) ? (
            <Day report={report} />
          ) : (
            <Empty title="Nothing was recorded on this day">
              {report.day === today ? (
                <a href="/new">Send some events</a>
              ) : (
                <a href={`/reports?day=${today}`}>See today so far</a>
              )}
            </Empty>
          )
        }
      </Loaded>
    </Page>
  );
}

function Day({ report: { day, streams } }: { report: Report }): VNode {
  const [search, setSearch] = useParam("q");
  const found = streams.filter(({ stream, owner }) => matches(search, stream, owner));
  return (
    <>
      {streams.some(({ complete }) => !complete) && (
        <Notice tone="quiet">
          This day is not over everywhere. Until it is, part of a day is compared with whole ones.
        </Notice>
      )}
      <Tiles tiles={totals(streams)} />
      <Card
        title="By stream"
        note="with the change against a day, a week and a month before, where there is one"
        actions={<Search label="Search by name or owner" value={search} onChange={setSearch} />}
      >
        {found.length > 0 ? (
          <Table columns={columns(day)} rows={found} keyOf={({ stream }, at) => `${stream} ${at}`} />
        ) : (
          <Empty title="No stream matches">Try part of a name or of an owner.</Empty>
        )}
      </Card>
      <p class="muted">
        To have this sent each morning, give a receiver <code>report: "09:00"</code>.
      </p>
    </>
  );
}

function totals(streams: StreamReport[]): Tile[] {
  const total = (key: "events" | "bytes" | "lost" | "failed_windows"): number =>
    sum(streams.map((report) => report[key].value));
  return [
    { label: "Events", value: compact(total("events")), note: `in ${counted(streams.length, "stream")}` },
    { label: "Bytes", value: bytes(total("bytes")) },
    { label: "Lost", value: count(total("lost")), note: "events", tone: total("lost") > 0 && "bad" },
    {
      label: "Failed windows",
      value: count(total("failed_windows")),
      tone: total("failed_windows") > 0 && "bad",
    },
  ];
}

function Summary({ day, report }: { day: string; report: StreamReport }): VNode {
  const { stream, owner, deleted, verdicts, failed_rules } = report;
  const since = rangeFrom(Date.parse(day) - EARLIEST_ZONE_MS);
  const failed = Object.entries(failed_rules).sort(([, a], [, b]) => b - a);
  return (
    <>
      {deleted ? (
        <span class="name">{stream}</span>
      ) : (
        <a class="name" href={streamUrl(stream)}>
          {stream}
        </a>
      )}{" "}
      {deleted && <span class="tag">deleted</span>} <small class="muted">{owner}</small>
      <div>
        <VerdictCounts verdicts={verdicts} />
      </div>
      {failed.slice(0, SHOWN_RULES).map(([rule, windows]) => (
        <small key={rule} class="line muted">
          {deleted ? rule : <a href={ruleUrl(stream, rule, { since })}>{rule}</a>} failed in{" "}
          {counted(windows, "window")}
        </small>
      ))}
      {failed.length > SHOWN_RULES && (
        <small class="line muted">and {counted(failed.length - SHOWN_RULES, "more rule")}</small>
      )}
    </>
  );
}

interface ComparedProps {
  figure: Figure;
  format: (value: number) => string;
  isTrouble?: boolean;
}

function Compared({ figure, format, isTrouble = false }: ComparedProps): VNode {
  const signed = (change: number): string =>
    `${change > 0 ? "+" : change < 0 ? "−" : ""}${percent(Math.abs(change))}`;
  const isQuiet = figure.value === 0 && COMPARISONS.every(([, key]) => !figure[key]);
  if (isQuiet) return <span class="faint">{format(0)}</span>;
  return (
    <div class="compared">
      <strong class={isTrouble && figure.value > 0 ? "bad" : undefined}>{format(figure.value)}</strong>
      {COMPARISONS.filter(([, key]) => figure[key] !== null).map(([period, key]) => (
        <small key={key}>
          {orNone(figure[key], signed)} <span class="faint">{period}</span>
        </small>
      ))}
    </div>
  );
}
