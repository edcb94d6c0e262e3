// A draft's life: from its first keystroke to the revision that it becomes.

import { useLayoutEffect, useState } from "preact/hooks";
import { apply } from "../../api/commands";
import { Failure } from "../../api/failure";
import type { Revision } from "../../api/types";
import { useAction } from "../../state/action";
import { amendDraft, baseOf, type Draft, setDraft, useDraft } from "../../state/drafts";
import { escapeRegExp } from "../../text/patterns";

export interface Editing {
  draft?: Draft;
  /** What the editor shows. */
  yaml: string;
  edit: (yaml: string) => void;
  apply: () => void;
  /** From the click until the revision that it made has been fetched. */
  isApplying: boolean;
  isApplied: boolean;
  hasConflict: boolean;
  failure?: Failure;
}

/** `revisions` are the stream's newest, from `current` back. */
export function useEditing(
  stream: string,
  current: Revision,
  revisions: Revision[],
  refresh: () => void,
): Editing {
  const draft = useDraft(stream);
  const [isSettled, setSettled] = useState(false);
  const now = baseOf(current);

  const sending = useAction(async ({ yaml, base }: Draft) => {
    setSettled(false);
    amendDraft(stream, { sent: { yaml, isTaken: false } });
    await apply(stream, yaml, base).finally(refresh);
    amendDraft(stream, { sent: { yaml, isTaken: true } });
  });

  const own =
    draft && !sending.isRunning ? revisions.find((revision) => wasSentBy(draft, revision)) : undefined;
  useLayoutEffect(() => {
    if (!draft || !own) return;
    // What was typed meanwhile is a draft on the new revision.
    setDraft(stream, draft.yaml === draft.sent?.yaml ? null : { yaml: draft.yaml, base: baseOf(own) });
    setSettled(true);
  }, [stream, draft, own]);

  const isOvertaken =
    draft && (["stream_id", "revision", "text"] as const).some((key) => draft.base[key] !== now[key]);
  const isApplying = sending.isRunning || own !== undefined || Boolean(draft?.sent?.isTaken && !isOvertaken);
  return {
    draft,
    yaml: draft?.yaml ?? now.text,
    edit: (yaml) => setDraft(stream, yaml === now.text ? null : { base: now, ...draft, yaml }),
    apply: () => draft && sending.run(draft),
    isApplying,
    isApplied: isSettled && !draft,
    hasConflict: Boolean(isOvertaken) && !isApplying,
    failure: isSettled || !draft ? undefined : explain(sending.failure),
  };
}

/** Whether a revision is what a draft's last Apply made. If the answer was lost, only its text can tell. */
function wasSentBy({ base, sent }: Draft, revision: Revision): boolean {
  const made = baseOf(revision);
  const isRewritten = made.revision === base.revision && made.text !== base.text;
  const isNext = made.stream_id === base.stream_id && (made.revision === base.revision + 1 || isRewritten);
  return isNext && sent !== undefined && (sent.isTaken || isSourceOf(made.text, sent.yaml));
}

/** A source has `***` in each value with a secret, and may lack more of that value, such as a URL's user. */
function isSourceOf(source: string, yaml: string): boolean {
  const parts = source.trim().split(/[^\s,{}]*\*\*\*[^\s,{}]*/);
  return new RegExp(`^${parts.map(escapeRegExp).join(".*")}$`).test(yaml.trim());
}

/** A conflict is shown in full elsewhere. */
function explain(failure?: Failure): Failure | undefined {
  if (failure?.status !== 0) return failure?.status === 409 ? undefined : failure;
  return new Failure(`${failure.message} If your change was applied all the same, this page will say so.`);
}
