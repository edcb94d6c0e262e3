import type { VNode } from "preact";
import { useRef } from "preact/hooks";
import { plain } from "../../api/json";
import type { Cause, RuleResult, RuleSpec } from "../../api/types";
import { useParam } from "../../state/location";
import { counted, orNone } from "../../text/numbers";
import { describeGroup, valueFormat } from "../../text/rules";
import { fieldTerm } from "../../text/search";
import { equals, identifier } from "../../text/sql";
import { clock, dayAndClock } from "../../text/times";
import { sqlUrl, streamUrl } from "../../text/url";
import { Meter } from "../../ui/Figures";
import { Grid, tabulate } from "../../ui/Grid";
import { Card } from "../../ui/Page";
import { Notice } from "../../ui/States";

interface Props {
  stream: string;
  spec: RuleSpec;
  /** The newest first. */
  failures: RuleResult[];
  /** Whether they are still those of another range or group. */
  isOutdated: boolean;
}

const keyOf = ({ window_start, group }: RuleResult): string =>
  `${window_start} ${describeGroup(group)}`.trim();

/** One failing window: what sets its rows apart, and some of them. */
export function Failures({ stream, spec, failures, isOutdated }: Props): VNode | null {
  const [chosen, choose] = useParam("failure");
  const shown = useRef<RuleResult | undefined>(undefined);

  // One that was chosen stays, even once newer ones have pushed it off the server's list.
  const isChosen = (failure: RuleResult): boolean => keyOf(failure) === chosen;
  const kept = shown.current && isChosen(shown.current) && !failures.some(isChosen) ? [shown.current] : [];
  const all = [...failures, ...kept];
  const failure = (shown.current = all.find(isChosen) ?? all[0]);
  const missing = chosen !== "" && !all.some(isChosen) && !isOutdated && (
    <Notice tone="warn">
      The failure that this link names is not among the newest in this range.{" "}
      {failure ? "This is the newest instead." : "Try a longer range."}
    </Notice>
  );
  if (!failure) return missing || null;

  const { window_start, group, value, rows, note, causes = [], samples = [] } = failure;
  const suspects = causes.map(({ field }) => field);
  const picker = (
    <select
      aria-label="Failure"
      value={isChosen(failure) ? chosen : ""}
      onChange={(event) => choose(event.currentTarget.value)}
    >
      <option value="">The newest</option>
      {all.map((one) => (
        <option key={keyOf(one)} value={keyOf(one)}>
          {orNone(one.window_start, clock)} {describeGroup(one.group)}
        </option>
      ))}
    </select>
  );
  const facts = [
    orNone(window_start, dayAndClock),
    describeGroup(group),
    `${orNone(value, valueFormat(spec))} in ${counted(rows, "row")}`,
  ];
  return (
    <Card
      title="Why it failed"
      note={facts.filter(Boolean).join(" · ")}
      actions={picker}
      isOutdated={isOutdated}
    >
      <div class="padded stack">
        {missing}
        {note && <Notice tone="warn">{note}</Notice>}
        {causes.length > 0 ? (
          <ul class="causes">
            {causes.map((cause) => (
              <CauseCard key={cause.field} stream={stream} cause={cause} since={window_start} />
            ))}
          </ul>
        ) : (
          <p class="muted">No one value sets the failing rows apart from the rest.</p>
        )}
      </div>
      {samples.length > 0 && <Grid label="Samples" {...tabulate(samples, suspects)} marked={suspects} />}
    </Card>
  );
}

function CauseCard({ stream, cause, since }: { stream: string; cause: Cause; since: string | null }): VNode {
  const { field, value, percent, others_percent } = cause;
  const where = equals(field, value);
  const term = fieldTerm(field, value);
  const conditions = since ? `${where}\n  and _received >= '${since}'` : where;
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
      <small class="row">
        {term && <a href={streamUrl(stream, "events", { q: term, live: 1 })}>Watch these events</a>}
        <a href={sqlUrl(`select *\nfrom ${identifier(stream)}\nwhere ${conditions}\nlimit 100`)}>
          Query them
        </a>
      </small>
    </li>
  );
}
