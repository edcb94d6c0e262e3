import type { VNode } from "preact";
import { useMemo } from "preact/hooks";
import type { Backtest, RuleResult, Verdict, Verdicts } from "../../api/types";
import type { Action } from "../../state/action";
import { orNone } from "../../text/numbers";
import {
  describeSubject,
  incidentOf,
  isFailing,
  type ValueFormat,
  valueFormat,
  WORST_FIRST,
} from "../../text/rules";
import { clock } from "../../text/times";
import { toneOf, VerdictCounts } from "../../ui/Badge";
import { Card } from "../../ui/Page";
import { Empty, FailureNotice, Notice, Waiting, Warnings } from "../../ui/States";
import { checksOf } from "./outline";

const STRIP_CELLS = 60;

interface Props {
  test: Action<Backtest & { yaml: string }, []>;
  /** What is in the editor now. */
  yaml: string;
  /** The current revision's whole spec, which also has the template's rules. */
  expanded: string;
}

export function BacktestCard({ test: { isRunning, result, failure }, yaml, expanded }: Props): VNode {
  const texts = useMemo(() => [result?.yaml ?? "", expanded], [result, expanded]);
  const notices = [
    failure && <FailureNotice key="failure" failure={failure} />,
    result && result.yaml !== yaml && (
      <Notice key="outdated" tone="quiet">
        The text has changed since this ran.
      </Notice>
    ),
    result?.warnings.length && <Warnings key="warnings" warnings={result.warnings} />,
  ].filter(Boolean);
  return (
    <Card title="Backtest" note="the last hour">
      {notices.length > 0 && <div class="padded stack">{notices}</div>}
      {isRunning && <Waiting>Reading the last hour…</Waiting>}
      {!isRunning && !result && !failure && (
        <Empty title="Try it first">
          A backtest shows what these rules would have said, and changes nothing.
        </Empty>
      )}
      {result?.results.length === 0 && (
        <Empty title="There was nothing to judge">Add a rule, or wait until a whole window has passed.</Empty>
      )}
      <ul class="list">
        {[...Map.groupBy(result?.results ?? [], ({ rule }) => rule)].map(([rule, results]) => (
          <RuleOutcome key={rule} rule={rule} results={results} texts={texts} />
        ))}
      </ul>
    </Card>
  );
}

function RuleOutcome({
  rule,
  results,
  texts,
}: {
  rule: string;
  results: RuleResult[];
  texts: string[];
}): VNode {
  const verdicts: Verdicts = {};
  for (const { verdict } of results) verdicts[verdict] = (verdicts[verdict] ?? 0) + 1;
  const format = useMemo(() => valueFormat(checksOf(texts, rule)), [texts, rule]);
  const last = results.findLast(({ verdict }) => isFailing(verdict));
  return (
    <li>
      <div class="row spread">
        <span class="name">{rule}</span>
        <VerdictCounts verdicts={verdicts} />
      </div>
      <div class="strip" aria-hidden="true">
        {strip(results).map(({ start, verdict }) => (
          <span key={start} class={toneOf(verdict)} title={`${orNone(start, clock)} ${verdict}`} />
        ))}
      </div>
      {last && <small class="muted">{describeFailure(last, format)}</small>}
    </li>
  );
}

function describeFailure(failure: RuleResult, format: ValueFormat): string {
  const { window_start, value, note } = failure;
  const where = [orNone(window_start, clock), describeSubject(failure)].filter(Boolean).join(" for ");
  const facts = [value !== null && !incidentOf(failure) && `the value was ${format(value)}`, note].filter(
    Boolean,
  );
  return [`Last failed at ${where}`, facts.join("; ")].filter(Boolean).join(": ");
}

/** The worst verdict of each stretch of windows, the oldest first. */
function strip(results: RuleResult[]): { start: string | null; verdict: Verdict }[] {
  const windows = [...Map.groupBy(results, ({ window_start }) => window_start).values()];
  const size = Math.ceil(windows.length / STRIP_CELLS);
  return [...Map.groupBy(windows, (_, at) => Math.floor(at / size)).values()].map((stretch) => {
    const all = stretch.flat();
    const verdict = WORST_FIRST.find((worst) => all.some(({ verdict }) => verdict === worst)) ?? "no_data";
    return { start: all[0]?.window_start ?? null, verdict };
  });
}
