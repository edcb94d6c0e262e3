import type { ComponentChildren, RefObject, VNode } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";
import type { Action } from "../state/action";
import { Button } from "./Button";
import { Form } from "./Form";
import { FailureNotice } from "./States";

interface Props {
  title: string;
  /** What its button says. */
  verb: string;
  /** Whether the action cannot be undone. */
  isFinal?: boolean;
  action: Action<void, []>;
  unavailable?: string | false;
  onClose: () => void;
  children: ComponentChildren;
}

/** Shows the dialog that is given this ref, for as long as its component lasts. */
export function useModal(): RefObject<HTMLDialogElement | null> {
  const dialog = useRef<HTMLDialogElement>(null);
  useLayoutEffect(() => {
    const element = dialog.current;
    element?.showModal();
    // Closing it, before it is removed, gives the focus back.
    return () => element?.close();
  }, []);
  return dialog;
}

/** Asks before an action, and shows why it failed if it does. */
export function Dialog({ title, verb, isFinal, action, unavailable, onClose, children }: Props): VNode {
  const dialog = useModal();
  return (
    <dialog ref={dialog} aria-label={title} onClose={onClose}>
      <Form onSubmit={action.run}>
        <h2>{title}</h2>
        {children}
        <FailureNotice failure={action.failure} />
        <footer class="row">
          <Button onClick={onClose}>Cancel</Button>
          <Button kind={isFinal ? "danger" : "primary"} isBusy={action.isRunning} unavailable={unavailable}>
            {verb}
          </Button>
        </footer>
      </Form>
    </dialog>
  );
}
