import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { markExpected } from "../../api/commands";
import { useAction } from "../../state/action";
import { EditorButton } from "../../ui/Button";
import { Dialog } from "../../ui/Dialog";

/** Tells the learned checks that one of their incidents was no fault. */
export function ExpectedButton({ stream, change }: { stream: string; change: string }): VNode {
  const [isAsking, setAsking] = useState(false);
  const [isDone, setDone] = useState(false);
  const action = useAction(() => markExpected(stream, change).then(() => setDone(true)));
  if (isDone) {
    return (
      <small class="good" role="status">
        Expected from the next window on
      </small>
    );
  }
  return (
    <>
      <EditorButton stream={stream} kind="small" onClick={() => setAsking(true)}>
        This is expected
      </EditorButton>
      {isAsking && (
        <Dialog
          title={`Expect ${change} in ${stream}`}
          verb="Expect it"
          action={action}
          onClose={() => setAsking(false)}
        >
          <p class="muted">
            The learned checks will take this change as normal. If its alert is still firing, it ends with the
            next window.
          </p>
        </Dialog>
      )}
    </>
  );
}
