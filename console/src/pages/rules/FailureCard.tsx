import type { VNode } from "preact";
import { stringify } from "../../api/json";
import { routes } from "../../api/routes";
import type { RuleResult } from "../../api/types";
import { SELDOM_MS, useLive } from "../../state/live";
import { navigate, withParams } from "../../state/location";
import { describeSubject } from "../../text/rules";
import { dayAndClock } from "../../text/times";
import { Card } from "../../ui/Page";
import { Empty, Loaded } from "../../ui/States";
import { describeFailure, Findings } from "./Findings";
import { useLink } from "./link";

interface Props {
  stream: string;
  rule: string;
  /** The range's newest failures, the newest first. */
  failures: RuleResult[];
  /** Whether they are still those of another range or group. */
  isOutdated: boolean;
}

/** The failure that the URL names, or else the newest. A named one that is not there gets no stand-in. */
export function FailureCard({ stream, rule, failures, isOutdated }: Props): VNode | null {
  const { window, failureGroup } = useLink();
  const [newest] = failures;
  const route = window
    ? routes.failure(stream, rule, window, failureGroup)
    : newest?.window_start && routes.failure(stream, rule, newest.window_start, stringify(newest.group));
  const live = useLive(route || null, SELDOM_MS);
  if (!window && !newest) return null;

  // A result that was recorded with no time cannot be asked for, so the list's copy is shown.
  const failure = window ? live.data : (live.data ?? newest);
  return (
    <Card
      title="Why it failed"
      note={failure && describeFailure(failure)}
      actions={failures.length > 0 && <Picker failures={failures} named={window ? failure : undefined} />}
      isOutdated={!window && isOutdated}
    >
      {!window && failure ? (
        <Findings stream={stream} failure={failure} />
      ) : live.failure?.status === 404 ? (
        <Empty title="The failure that this link names is not there">
          <p>{live.failure.message}</p>
          {newest && <a href={failureUrl()}>Show the newest failure</a>}
        </Empty>
      ) : (
        <Loaded live={live}>{(failure) => <Findings stream={stream} failure={failure} />}</Loaded>
      )}
    </Card>
  );
}

const keyOf = ({ window_start, group }: RuleResult): string => `${window_start} ${stringify(group)}`;

const failureUrl = (failure?: RuleResult): string =>
  withParams({ window: failure?.window_start ?? null, of: failure ? stringify(failure.group) : null });

function Picker({ failures, named }: { failures: RuleResult[]; named?: RuleResult }): VNode {
  const all = new Map([...failures, ...(named ? [named] : [])].map((one) => [keyOf(one), one]));
  return (
    <select
      aria-label="Failure"
      value={named ? keyOf(named) : ""}
      onChange={(event) => navigate(failureUrl(all.get(event.currentTarget.value)), { replace: true })}
    >
      <option value="">The newest</option>
      {[...all].map(
        ([key, one]) =>
          one.window_start && (
            <option key={key} value={key}>
              {dayAndClock(one.window_start)} {describeSubject(one)}
            </option>
          ),
      )}
    </select>
  );
}
