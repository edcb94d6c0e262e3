import type { ComponentChildren, VNode } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { Icon } from "./Icon";

interface Props {
  /** What it chooses. It is read out before the `summary`, which is all that is shown. */
  label: string;
  summary: string;
  children: (close: () => void) => ComponentChildren;
}

/** A button that opens a panel, until Escape or a click elsewhere. */
export function Menu({ label, summary, children }: Props): VNode {
  const [isOpen, setOpen] = useState(false);
  const whole = useRef<HTMLDivElement>(null);
  useEffect(() => {
    function leave({ target }: Event): void {
      if (!whole.current?.contains(target as Node)) setOpen(false);
    }
    const stop = new AbortController();
    addEventListener("pointerdown", leave, { signal: stop.signal });
    addEventListener("keyup", leave, { signal: stop.signal });
    return () => stop.abort();
  }, []);

  function close(): void {
    setOpen(false);
    whole.current?.querySelector("button")?.focus();
  }

  return (
    <div ref={whole} class="menu" onKeyDown={({ key }) => key === "Escape" && close()}>
      <button
        type="button"
        class="button"
        aria-label={`${label}: ${summary}`}
        aria-expanded={isOpen}
        onClick={() => setOpen(!isOpen)}
      >
        <span>{summary}</span>
        <Icon name="down" />
      </button>
      {isOpen && <div class="menu-panel">{children(close)}</div>}
    </div>
  );
}
