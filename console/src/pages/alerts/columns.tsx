// An alert as a row of a table.

import type { VNode } from "preact";
import { plain } from "../../api/json";
import type { Alert, AlertChange } from "../../api/types";
import { duration, NONE, orNone } from "../../text/numbers";
import { describeSubject, incidentOf, sentencesOf, valueFormat } from "../../text/rules";
import { dayAndClock } from "../../text/times";
import { alertUrl } from "../../text/url";
import { Badge } from "../../ui/Badge";
import { Ago } from "../../ui/Figures";
import type { Column } from "../../ui/Table";
import { ExpectedButton } from "./ExpectedButton";
import { SilenceButton } from "./SilenceButton";

const SHARED: Column<Alert>[] = [
  { title: "Alert", kind: "wide", cell: (alert) => <Summary alert={alert} /> },
  { title: "State", cell: ({ state }) => <Badge state={state} /> },
  {
    title: "Value",
    kind: "number",
    cell: (alert) => (incidentOf(alert) ? NONE : orNone(alert.value, valueFormat(alert))),
  },
];

export const ACTIVE: Column<Alert>[] = [
  ...SHARED,
  { title: "Began", kind: "number", cell: ({ since }) => <Ago at={since} /> },
  {
    title: "Silence",
    kind: "actions",
    cell: ({ stream, rule, group, silenced_until }) =>
      silenced_until ? (
        <a href="/alerts/silences">
          Silence ends <Ago at={silenced_until} />
        </a>
      ) : (
        <SilenceButton stream={stream} rule={rule} group={group} />
      ),
  },
];

export const CHANGES: Column<AlertChange>[] = [
  ...SHARED,
  { title: "Began", kind: "number", cell: ({ since }) => dayAndClock(since) },
  { title: "Lasted", kind: "number", cell: (change) => orNone(lengthMs(change), duration) },
  { title: "Fired or ended", kind: "number", cell: ({ at }) => dayAndClock(at) },
];

/** Up to the window that resolved it, which is on the same clock as its first one. */
function lengthMs({ state, since, window_start, at }: AlertChange): number | null {
  if (state !== "resolved" && state !== "gone") return null;
  return Date.parse((state === "resolved" && window_start) || at) - Date.parse(since);
}

function Summary({ alert }: { alert: Alert }): VNode {
  const { stream, rule, check, causes } = alert;
  const [cause, incident, subject] = [causes?.[0], incidentOf(alert), describeSubject(alert)];
  return (
    <>
      <div class="row">
        <a class="name" href={alertUrl(alert)}>
          {stream}: {incident ?? rule}
        </a>
        {subject && <span class="tag">{incident ? "learned" : subject}</span>}
      </div>
      {check !== rule && !incident && <small class="line mono muted">{check}</small>}
      {sentencesOf(alert).map((sentence) => (
        <small key={sentence} class="line muted">
          {sentence}
        </small>
      ))}
      {cause && (
        <small class="line muted">
          {cause.percent.toFixed(0)}% of the failing rows have {cause.field}{" "}
          <strong>{plain(cause.value)}</strong>, against {cause.others_percent.toFixed(0)}% of the rest
        </small>
      )}
      {incident && (
        <div class="afterword">
          <ExpectedButton stream={stream} change={incident} />
        </div>
      )}
    </>
  );
}
