import type { VNode } from "preact";
import type { RuleResult, RuleStatus } from "../../api/types";
import { count, orNone } from "../../text/numbers";
import { describeGroup, describeSubject, LEARNED, sentencesOf, specOf, valueFormat } from "../../text/rules";
import { clock } from "../../text/times";
import { Badge, toneOf } from "../../ui/Badge";
import { Meter } from "../../ui/Figures";
import { Card } from "../../ui/Page";
import { type Column, Table } from "../../ui/Table";

export function LastWindow({ status }: { status: RuleStatus }): VNode {
  const { results, thresholds } = status;
  const format = valueFormat(specOf(status));
  const marks = [...thresholds, ...status.warn_thresholds];
  const top = 1.1 * Math.max(Number.MIN_VALUE, ...marks, ...results.map(({ value }) => Number(value)));
  const judged: Column<RuleResult>[] = [
    { title: "Value", kind: "number", cell: ({ value }) => orNone(value, format) },
    {
      title: "Against threshold",
      cell: ({ value, verdict }) => (
        <Meter share={Number(value) / top} tone={toneOf(verdict)} marks={marks.map((mark) => mark / top)} />
      ),
    },
  ];
  const columns: Column<RuleResult>[] = [
    {
      title: "Group",
      kind: "wide",
      cell: (result) => (
        <>
          {describeSubject(result) || "All rows"}
          {sentencesOf(result).map((sentence) => (
            <small key={sentence} class="line muted">
              {sentence}
            </small>
          ))}
        </>
      ),
    },
    {
      title: "Verdict",
      cell: ({ verdict, off_hours }) => <Badge state={off_hours ? "off_hours" : verdict} />,
    },
    ...(status.rule === LEARNED ? [] : judged),
    { title: "Rows", kind: "number", cell: ({ rows }) => count(rows) },
  ];
  return (
    <Card title="Last window" note={orNone(results[0]?.window_start, (start) => `from ${clock(start)}`)}>
      <Table columns={columns} rows={results} keyOf={({ group }) => describeGroup(group)} />
    </Card>
  );
}
