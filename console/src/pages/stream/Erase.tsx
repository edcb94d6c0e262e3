import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { erase } from "../../api/commands";
import type { Erasure } from "../../api/types";
import { useAction } from "../../state/action";
import { counted } from "../../text/numbers";
import { AdminButton, Button } from "../../ui/Button";
import { Dialog } from "../../ui/Dialog";
import { Field, Form } from "../../ui/Form";
import { Card } from "../../ui/Page";
import { FailureNotice, Notice, Warnings } from "../../ui/States";

/** Counts first, and erases only by the predicate that was counted. That names people, so it stays out of the URL. */
export function Erase({ stream }: { stream: string }): VNode {
  const [where, setWhere] = useState("");
  const [found, setFound] = useState<Erasure & { where: string }>();
  const [isAsking, setAsking] = useState(false);
  const report = found?.where === where ? found : undefined;

  const counting = useAction(async () => {
    setFound(undefined);
    setFound({ where, ...(await erase(stream, where)) });
  });
  const erasing = useAction(async () => {
    setFound({ where, ...(await erase(stream, where, { confirm: true })) });
    setAsking(false);
  });

  const events = counted(report?.matched ?? 0, "event");
  return (
    <Card title="Erase events" note="from the buffer, the dead letters and the sinks">
      <Form class="padded stack" onSubmit={counting.run}>
        <Field label="Events for which this SQL is true">
          <input
            class="mono"
            placeholder="email = 'ada@example.com'"
            autoCapitalize="off"
            autoComplete="off"
            spellcheck={false}
            value={where}
            onInput={(event) => setWhere(event.currentTarget.value)}
          />
        </Field>
        <FailureNotice failure={counting.failure} />
        {report && (
          <Notice tone={report.erased ? "good" : "quiet"}>
            {report.erased ? `Erased ${events}.` : `Found ${events}.`}
          </Notice>
        )}
        <Warnings warnings={report?.unreached ?? []} />
        <div class="row">
          <AdminButton isBusy={counting.isRunning} unavailable={!where.trim() && "Write a condition first"}>
            Count them
          </AdminButton>
          {report && report.matched > 0 && !report.erased && (
            <Button kind="danger" onClick={() => setAsking(true)}>
              Erase {events}
            </Button>
          )}
        </div>
      </Form>
      {isAsking && (
        <Dialog
          title={`Erase ${events} from ${stream}`}
          verb="Erase for good"
          isFinal
          action={erasing}
          onClose={() => setAsking(false)}
        >
          <pre class="quoted">{where}</pre>
          <p class="muted">
            This cannot be undone. It also takes any matching event that has arrived since the count.
          </p>
        </Dialog>
      )}
    </Card>
  );
}
