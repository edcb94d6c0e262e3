import type { VNode } from "preact";
import { apply } from "../../api/commands";
import { routes } from "../../api/routes";
import type { Revision } from "../../api/types";
import { useAction } from "../../state/action";
import { baseOf } from "../../state/drafts";
import { ONCE, useLive } from "../../state/live";
import { Diff } from "../../ui/Code";
import { Dialog } from "../../ui/Dialog";
import { FailureNotice, Notice, Waiting, Warnings } from "../../ui/States";
import { templateOf } from "./outline";
import { useValidation } from "./validation";

interface Props {
  stream: string;
  target: Revision;
  onDone: () => void;
  onClose: () => void;
}

/** Shows what an old revision would change, and applies it only to the revision that it was compared with. */
export function RollBack({ stream, target, onDone, onClose }: Props): VNode {
  const newest = useLive(routes.revisions(stream, 1), ONCE);
  const current = newest.data?.[0]?.revision ?? 0;
  const { text } = baseOf(target);
  const template = templateOf(target.yaml);
  const validation = useValidation(stream, current > 0 ? text : null, current);
  const applied = validation?.revision === current ? validation.applied : undefined;
  const action = useAction(() =>
    apply(stream, text, { stream_id: target.stream_id, revision: current })
      .then(onDone)
      .finally(newest.refresh),
  );
  const isSame = applied?.change === "unchanged";

  return (
    <Dialog
      title={`Roll back to revision ${target.revision}`}
      verb="Roll back"
      action={action}
      onClose={onClose}
      unavailable={(!applied || isSame) && "There is no change to apply"}
    >
      <FailureNotice failure={newest.failure} />
      {!validation && !newest.failure && <Waiting />}
      {validation?.error && <Notice tone="bad">{validation.error}</Notice>}
      {template && (
        <Notice tone="quiet">
          This rolls back only the stream's own YAML. Template {template} stays as it is today.
        </Notice>
      )}
      {isSame && (
        <p class="muted">
          {template ? "That would change nothing." : "The stream is already as it was then."}
        </p>
      )}
      {applied && !isSame && (
        <>
          <p class="muted">This makes a new revision, with these changes to revision {current}.</p>
          <Diff diff={applied.diff} />
          <Warnings warnings={applied.warnings} />
        </>
      )}
    </Dialog>
  );
}
