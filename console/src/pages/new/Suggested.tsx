import type { VNode } from "preact";
import { apply } from "../../api/commands";
import { routes } from "../../api/routes";
import type { Revision, Suggestion } from "../../api/types";
import { useAction } from "../../state/action";
import { baseOf, type Draft, setDraft, useDraft } from "../../state/drafts";
import { ONCE, useLive } from "../../state/live";
import { navigate } from "../../state/location";
import { counted } from "../../text/numbers";
import { streamUrl } from "../../text/url";
import { Button, EditorButton } from "../../ui/Button";
import { Code } from "../../ui/Code";
import { FailureNotice, Loaded, Notice } from "../../ui/States";

/** With fewer, what is suggested is mostly chance. */
const ENOUGH_EVENTS = 100;

const draftOf = ({ yaml, revision }: Suggestion, newest: Revision): Draft => ({
  yaml,
  base: { ...baseOf(newest), revision },
});

export function Suggested({ stream }: { stream: string }): VNode {
  const live = useLive(routes.suggestion(stream), ONCE);
  // A suggestion does not say which stream of this name it is for, so that is asked at the same time.
  const revisions = useLive(routes.revisions(stream, 1), ONCE);
  const newest = revisions.data?.[0];
  const isEnough = (live.data?.events ?? 0) >= ENOUGH_EVENTS;
  const draft = useDraft(stream);
  const accept = useAction(async ({ yaml, base }: Draft) => {
    await apply(stream, yaml, base);
    navigate(streamUrl(stream, "rules"));
  });

  function edit(suggested: Draft): void {
    if (draft && !confirm("Replace the edits to this stream that you have not applied?")) return;
    setDraft(stream, suggested);
    navigate(streamUrl(stream, "edit"));
  }

  function lookAgain(): void {
    live.refresh();
    revisions.refresh();
  }

  return (
    <Loaded live={live}>
      {(suggestion) =>
        newest && (
          <>
            <p class="muted">Suggested from {counted(suggestion.events, "event")}.</p>
            {!isEnough && (
              <Notice tone="warn">
                That is too few to go by. Accepting would declare types and add rules from what may be a trial
                event. Send a few hundred real events and look again, or skip this.
              </Notice>
            )}
            <Code text={suggestion.yaml} />
            <FailureNotice failure={accept.failure} />
            <div class="row">
              <Button kind={isEnough ? undefined : "primary"} onClick={lookAgain}>
                Look again
              </Button>
              <EditorButton
                stream={stream}
                kind={isEnough ? "primary" : undefined}
                onClick={() => accept.run(draftOf(suggestion, newest))}
                isBusy={accept.isRunning}
              >
                {isEnough ? "Accept" : "Accept anyway"}
              </EditorButton>
              <Button onClick={() => edit(draftOf(suggestion, newest))}>Edit first</Button>
              <a href={streamUrl(stream)}>Skip this</a>
            </div>
          </>
        )
      }
    </Loaded>
  );
}
