import type { VNode } from "preact";
import { useState } from "preact/hooks";
import type { Revision } from "../../api/types";
import { baseOf } from "../../state/drafts";
import { Button } from "../../ui/Button";
import { Card } from "../../ui/Page";
import { Notice } from "../../ui/States";

interface Props {
  template: string;
  current: Revision;
  /** The rule that the person came to edit, if any. */
  rule: string;
}

/** The template that a stream extends. The expanded spec is only for reading, so it has no Copy button. */
export function Template({ template, current, rule }: Props): VNode {
  const [isOpen, setOpen] = useState(false);
  const isInherited = current.yaml.includes(rule) && !baseOf(current).text.includes(rule);
  return (
    <Card
      title={`Extends template ${template}`}
      actions={
        <Button kind="small" onClick={() => setOpen(!isOpen)}>
          {isOpen ? "Hide" : "Show"} the expanded spec
        </Button>
      }
    >
      <div class="padded stack">
        <p class="muted">
          The editor has only this stream's own YAML. The rest comes from the template, and changes with it.
        </p>
        {isInherited && (
          <Notice tone="quiet">
            The rule <code>{rule}</code> comes from the template. To replace it for this stream, add a rule of
            the same name.
          </Notice>
        )}
        {isOpen && (
          <pre class="quoted expanded" role="group" aria-label="The expanded spec" tabIndex={0}>
            {current.yaml}
          </pre>
        )}
      </div>
    </Card>
  );
}
