import type { VNode } from "preact";
import type { JsonObject } from "../../api/json";
import type { RuleStatus } from "../../api/types";
import { useSession } from "../../state/session";
import { count } from "../../text/numbers";
import { describeSubject, LEARNED, specOf } from "../../text/rules";
import { streamUrl } from "../../text/url";
import { Badge } from "../../ui/Badge";
import { Ago } from "../../ui/Figures";
import { Notice } from "../../ui/States";
import { SilenceButton } from "../alerts/SilenceButton";

interface Props {
  stream: string;
  status: RuleStatus;
  /** The group that the page shows, which is empty for all. */
  group: JsonObject;
}

export function RuleHeading({ stream, status, group }: Props): VNode {
  const { rule, verdict, window, built_in, results } = status;
  const spec = specOf(status);
  const test = spec.check ?? spec.query;
  const options = [
    spec.warn && `warns unless ${spec.warn}`,
    spec.where && `where ${spec.where}`,
    spec.by && `by ${spec.by.join(", ")}`,
    spec.every && spec.every !== window && window && `over ${window}`,
    window ? `every ${spec.every ?? window}` : "checked elsewhere",
    spec.during && `during ${spec.during}`,
    spec.min_rows && `from ${count(spec.min_rows)} rows`,
    spec.for && `alerts after ${spec.for} windows`,
    spec.quarantine && "quarantines its failing events",
  ];
  const alerts = useSession().alerts.data ?? [];
  const silenced = alerts.find(
    (alert) => alert.stream === stream && alert.rule === rule && alert.silenced_until,
  );
  return (
    <>
      <header class="rule-head">
        <div>
          <div class="row">
            <h2>{rule}</h2>
            <Badge state={results[0]?.off_hours ? "off_hours" : verdict} />
          </div>
          <p class="muted">
            {rule === LEARNED
              ? "Changes from what this stream is usually like · "
              : test !== rule && (
                  <>
                    <code>{test}</code> ·{" "}
                  </>
                )}
            {options.filter(Boolean).join(" · ")}
          </p>
        </div>
        <div class="row">
          <SilenceButton stream={stream} rule={rule} group={group} />
          {spec.quarantine && (
            <a class="button small" href={streamUrl(stream, "quarantine", { rule })}>
              Its quarantine
            </a>
          )}
          {!built_in && window && (
            <a class="button small" href={streamUrl(stream, "edit", { rule })}>
              Edit rule
            </a>
          )}
        </div>
      </header>
      {silenced?.silenced_until && (
        <Notice tone="quiet">
          {describeSubject(silenced) ? `The alert for ${describeSubject(silenced)}` : "Its alert"} has{" "}
          <a href="/alerts/silences">a silence</a>, which ends <Ago at={silenced.silenced_until} />.
        </Notice>
      )}
    </>
  );
}
