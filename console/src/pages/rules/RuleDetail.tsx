import type { VNode } from "preact";
import { routes } from "../../api/routes";
import type { RuleHistory, RuleStatus } from "../../api/types";
import { useLive } from "../../state/live";
import { useParam, withParams } from "../../state/location";
import { rangeOf, RULE_RANGES } from "../../text/ranges";
import { describeSubject, LEARNED, specOf } from "../../text/rules";
import { dayAndClock } from "../../text/times";
import { Choice } from "../../ui/Controls";
import { Card } from "../../ui/Page";
import { Loaded, Notice } from "../../ui/States";
import { FailureCard } from "./FailureCard";
import { LastWindow } from "./LastWindow";
import { useLink } from "./link";
import { RuleChart } from "./RuleChart";
import { RuleHeading } from "./RuleHeading";

export function RuleDetail({ stream, status }: { stream: string; status: RuleStatus }): VNode {
  const { rule } = status;
  const { group, groupText, window } = useLink();
  const [since, setSince] = useParam("since", rangeOf(status, window));
  const subject = group && (describeSubject({ rule, group }) || (specOf(status).by && "the rule as a whole"));
  const history = useLive(routes.ruleHistory(stream, rule, since, groupText));
  const hasRange = history.data?.lines.some(({ expected }) => expected?.length);
  const heading =
    rule === LEARNED
      ? { title: "Rows", note: "of each window, against the expected range" }
      : {
          title: "Value",
          note: hasRange
            ? "against its expected range, and its score against the threshold"
            : "against its threshold",
        };
  return (
    <div class="stack">
      <RuleHeading stream={stream} status={status} group={group ?? {}} />
      {subject && (
        <Notice tone="quiet">
          This page is about <strong>{subject}</strong>.{" "}
          <a href={withParams({ group: null, of: (window && groupText) || null })}>Show every group</a>
        </Notice>
      )}
      <Card
        {...heading}
        actions={<Choice label="Range" options={RULE_RANGES} value={since} onChange={setSince} />}
      >
        <Loaded live={history}>{(history) => <RuleChart status={status} history={history} />}</Loaded>
      </Card>
      {history.data && !history.isOutdated && !window && (
        <Searched history={history.data} subject={subject} />
      )}
      <FailureCard
        stream={stream}
        rule={rule}
        failures={history.data?.failures ?? []}
        isOutdated={history.isOutdated}
      />
      {status.results.length > 0 && <LastWindow status={status} />}
    </div>
  );
}

/** Says that there is no failure, and claims that only of the time that was searched. */
function Searched({ history, subject }: { history: RuleHistory; subject?: string }): VNode | null {
  const { failures, searched_from_ms: fromMs } = history;
  if (failures.length > 0 || !(subject || fromMs)) return null;
  return (
    <Notice tone="quiet">
      There is no failure{subject && ` of ${subject}`}{" "}
      {fromMs ? `since ${dayAndClock(fromMs)}. Earlier windows were not searched.` : "in this range."}
    </Notice>
  );
}
