import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { verify } from "../../api/commands";
import type { SinkAudit } from "../../api/types";
import { useAction } from "../../state/action";
import { count, counted } from "../../text/numbers";
import { Badge } from "../../ui/Badge";
import { Button } from "../../ui/Button";
import { Choice } from "../../ui/Controls";
import { Card } from "../../ui/Page";
import { Empty, FailureNotice, Notice, Waiting } from "../../ui/States";

const RANGES = ["1h", "1d", "7d", "all"];

/** Looks for damaged files and missing events. That reads all of a range's data, so it waits to be asked. */
export function Verify({ stream }: { stream: string }): VNode {
  const [range, setRange] = useState("1d");
  const { run, isRunning, result, failure } = useAction(async () => ({
    range,
    ...(await verify(stream, range === "all" ? undefined : range)),
  }));
  const actions = (
    <>
      <Choice label="Events to verify" options={RANGES} value={range} onChange={setRange} />
      <Button onClick={run} isBusy={isRunning}>
        Verify
      </Button>
    </>
  );
  return (
    <Card
      title="Damaged files"
      note={result && (result.range === "all" ? "of all time" : `of the last ${result.range}`)}
      actions={actions}
    >
      <FailureNotice failure={failure} />
      {isRunning && <Waiting>Reading the sinks…</Waiting>}
      {!isRunning && !result && !failure && (
        <Empty title="Not verified yet">
          Verifying reads all that each sink holds of the range, and compares it with what was committed.
        </Empty>
      )}
      {result && Object.keys(result.sinks).length === 0 && <Empty title="This stream has no sink" />}
      <ul class="list">
        {Object.entries(result?.sinks ?? {}).map(([name, counts]) => (
          <Sink key={name} name={name} counts={counts} />
        ))}
      </ul>
    </Card>
  );
}

function Sink({ name, counts }: { name: string; counts: SinkAudit }): VNode {
  const {
    delivered,
    inherited = 0,
    expired = 0,
    erased = 0,
    verified,
    counted_only,
    damage = [],
    error,
  } = counts;
  const kept = Math.max(0, delivered + inherited - expired - erased);
  const isDamaged = damage.length > 0 || (verified !== undefined && verified !== kept);
  return (
    <li aria-label={`Sink ${name}`}>
      <div class="row">
        <span class="name">{name}</span>
        <Badge state={isDamaged ? "damaged" : verified === undefined ? "unknown" : "intact"} />
        {verified !== undefined && (
          <small class="muted">
            holds {count(verified)} of {counted(kept, "event")}
            {counted_only && `; ${count(counted_only)} could only be counted`}
          </small>
        )}
      </div>
      {damage.map((finding) => (
        <Notice key={finding} tone="bad">
          {finding}
        </Notice>
      ))}
      {error && <Notice tone="warn">{error}</Notice>}
    </li>
  );
}
