// One failing window: what sets its rows apart, some of them, and the ways to the rest.

import type { VNode } from "preact";
import { plain } from "../../api/json";
import type { Cause, Evidence } from "../../api/types";
import { counted, orNone } from "../../text/numbers";
import { describeSubject, incidentOf, sentencesOf, valueFormat } from "../../text/rules";
import { dayAndClock } from "../../text/times";
import { sqlUrl, streamUrl } from "../../text/url";
import { Meter } from "../../ui/Figures";
import { Grid, tabulate } from "../../ui/Grid";
import { Warnings } from "../../ui/States";
import { ExpectedButton } from "../alerts/ExpectedButton";

export function describeFailure(failure: Evidence): string {
  const { window_start, value, rows, check } = failure;
  const judged = `${orNone(value, valueFormat({ check: check ?? "" }))} in ${counted(rows, "row")}`;
  const facts = [orNone(window_start, dayAndClock), describeSubject(failure), !incidentOf(failure) && judged];
  return facts.filter(Boolean).join(" · ");
}

export function Findings({ stream, failure }: { stream: string; failure: Evidence }): VNode {
  const { check, sql, where, causes = [], samples = [] } = failure;
  const suspects = causes.map(({ field }) => field);
  const incident = incidentOf(failure);
  return (
    <>
      <div class="padded stack">
        {check && !incident && (
          <p class="muted">
            The check was <code>{check}</code>
          </p>
        )}
        <Warnings warnings={sentencesOf(failure)} />
        {causes.length > 0 ? (
          <ul class="causes">
            {causes.map((cause) => (
              <CauseItem key={cause.field} cause={cause} />
            ))}
          </ul>
        ) : (
          <p class="muted">No value is known to set the failing rows apart from the rest.</p>
        )}
        {(sql || where || incident) && (
          <div class="row">
            {sql && (
              <a class="button small" href={sqlUrl(sql)} title="The failing rows of this window and group">
                Query them
              </a>
            )}
            {where && (
              <a
                class="button small"
                href={streamUrl(stream, "events", { where })}
                title="This group's failing rows, as they arrive"
              >
                Watch these events
              </a>
            )}
            {incident && <ExpectedButton key={incident} stream={stream} change={incident} />}
          </div>
        )}
      </div>
      {samples.length > 0 && <Grid label="Samples" {...tabulate(samples, suspects)} marked={suspects} />}
    </>
  );
}

function CauseItem({ cause: { field, value, percent, others_percent } }: { cause: Cause }): VNode {
  return (
    <li>
      <p class="culprit">
        <span class="muted">{field}</span> <strong>{plain(value)}</strong>
      </p>
      <span class="gauge">
        <Meter share={percent / 100} tone="bad" /> {percent.toFixed(0)}% of the failing rows
      </span>
      <span class="gauge">
        <Meter share={others_percent / 100} tone="quiet" /> {others_percent.toFixed(0)}% of the rest
      </span>
    </li>
  );
}
