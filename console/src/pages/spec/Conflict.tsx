import type { VNode } from "preact";
import type { Revision } from "../../api/types";
import { baseOf, type Draft, setDraft } from "../../state/drafts";
import { streamUrl } from "../../text/url";
import { Button } from "../../ui/Button";
import { Code, Diff } from "../../ui/Code";
import { Notice } from "../../ui/States";
import { Byline } from "./HistoryTab";
import { templateOf } from "./outline";

interface Props {
  stream: string;
  draft: Draft;
  current: Revision;
  revisions: Revision[];
}

/** What others have applied since a draft was begun. The draft cannot be applied until its author has seen that. */
export function Conflict({ stream, draft, current, revisions }: Props): VNode {
  const { base } = draft;
  const isRemade = base.stream_id !== current.stream_id;
  const theirs = revisions.filter(({ revision }) => !isRemade && revision > base.revision).toReversed();
  const news = isRemade
    ? "This stream has been deleted and made again"
    : `Somebody else has changed this stream${theirs.length > 0 ? "" : "'s comments or layout"}`;
  const isOfTemplate = !isRemade && templateOf(current.yaml) && baseOf(current).text === base.text;
  return (
    <section class="card padded stack" aria-label="Conflict">
      {isOfTemplate ? (
        <Notice tone="warn">
          <strong>The expanded spec has changed since you began.</strong> The stream's own YAML has not, so
          you can go on with your text.
        </Notice>
      ) : (
        <Notice tone="warn">
          <strong>{news} since you began.</strong> Your text is kept below. Copy into it what you want of
          their change, or applying yours will undo theirs.
        </Notice>
      )}
      {theirs.length === 0 && (
        <div class="stack tight">
          <Byline revision={current} />
          <Code text={baseOf(current).text} />
        </div>
      )}
      {!isRemade && theirs.length < current.revision - base.revision && (
        <a href={streamUrl(stream, "history")}>There are earlier changes too</a>
      )}
      {theirs.map((revision) => (
        <div key={revision.revision} class="stack tight">
          <Byline revision={revision} />
          <Diff diff={revision.diff} />
        </div>
      ))}
      <div class="row">
        <Button onClick={() => setDraft(stream, { yaml: draft.yaml, base: baseOf(current) })}>
          Go on with my text
        </Button>
        <Button onClick={() => confirm("Discard your edits?") && setDraft(stream, null)}>Take theirs</Button>
      </div>
    </section>
  );
}
