import type { ComponentChildren, VNode } from "preact";
import { useIsAdmin, useMayEdit } from "../state/session";
import { Icon, type IconName } from "./Icon";

interface Props {
  children: ComponentChildren;
  /** Without one, it submits its form. */
  onClick?: () => void;
  kind?: "primary" | "danger" | "small";
  icon?: IconName;
  isBusy?: boolean;
  /** Why it cannot be used now. It keeps its focus meanwhile, so that the reason can be read. */
  unavailable?: string | false;
}

export function Button({ children, onClick, kind, icon, isBusy = false, unavailable }: Props): VNode {
  const isOff = isBusy || Boolean(unavailable);
  return (
    <button
      type={onClick ? "button" : "submit"}
      class={`button ${kind ?? ""}`}
      aria-disabled={isOff}
      title={unavailable || undefined}
      onClick={(event) => (isOff ? event.preventDefault() : onClick?.())}
    >
      {isBusy ? <span class="spinner" /> : icon && <Icon name={icon} />}
      {children}
    </button>
  );
}

interface IconButtonProps {
  icon: IconName;
  label: string;
  onClick: () => void;
}

/** A small button with no frame, to put beside a value. */
export function IconButton({ icon, label, onClick }: IconButtonProps): VNode {
  return (
    <button type="button" class="icon-button" aria-label={label} title={label} onClick={onClick}>
      <Icon name={icon} />
    </button>
  );
}

export function AdminButton(props: Props): VNode {
  const isAdmin = useIsAdmin();
  return <Button {...props} unavailable={isAdmin ? props.unavailable : "This needs the admin scope"} />;
}

/** For an action that needs the edit scope for a stream. */
export function EditorButton({ stream, ...props }: Props & { stream: string }): VNode {
  const mayEdit = useMayEdit(stream);
  const unavailable = mayEdit ? props.unavailable : `This needs the edit scope for ${stream}`;
  return <Button {...props} unavailable={unavailable} />;
}
