import { yaml as yamlLanguage } from "@codemirror/lang-yaml";
import type { VNode } from "preact";
import { backtest } from "../../api/commands";
import { routes } from "../../api/routes";
import type { Applied, Revision } from "../../api/types";
import { useAction } from "../../state/action";
import { setDraft } from "../../state/drafts";
import { useLive } from "../../state/live";
import { useParam } from "../../state/location";
import { useIsAdmin } from "../../state/session";
import { streamUrl } from "../../text/url";
import { AdminButton, Button } from "../../ui/Button";
import { Diff } from "../../ui/Code";
import { Editor } from "../../ui/editor/Editor";
import { Card } from "../../ui/Page";
import { Empty, FailureNotice, Loaded, Notice, Warnings } from "../../ui/States";
import { BacktestCard } from "./BacktestCard";
import { Conflict } from "./Conflict";
import { useEditing } from "./editing";
import { hasTransform } from "./outline";
import { Preview } from "./Preview";
import { useValidation, type Validation } from "./validation";

const YAML = yamlLanguage();

/** Enough to show what others have changed while a draft was open. */
const KNOWN_REVISIONS = 5;

export function EditTab({ stream }: { stream: string }): VNode {
  const live = useLive(routes.revisions(stream, KNOWN_REVISIONS));
  return (
    <Loaded live={live}>
      {(revisions) =>
        revisions[0] && (
          <SpecEditor stream={stream} current={revisions[0]} revisions={revisions} refresh={live.refresh} />
        )
      }
    </Loaded>
  );
}

interface Props {
  stream: string;
  current: Revision;
  revisions: Revision[];
  refresh: () => void;
}

function SpecEditor({ stream, current, revisions, refresh }: Props): VNode {
  const isAdmin = useIsAdmin();
  const [rule] = useParam("rule");
  const editing = useEditing(stream, current, revisions, refresh);
  const { draft, yaml, hasConflict } = editing;

  const validation = useValidation(stream, isAdmin && draft ? yaml : null, current.revision);
  const testing = useAction(async () => ({ yaml, ...(await backtest(stream, yaml, "1h")) }));
  // The preview follows the pauses in the typing, as the validation does.
  const checked = validation?.yaml ?? (draft ? undefined : yaml);
  const previewed = checked && [checked, current.yaml].some(hasTransform) ? checked : undefined;

  function obstacle(): string | false {
    if (!draft) return "Nothing has been changed";
    if (hasConflict) return "Somebody else has changed this stream; look at their change first";
    if (validation?.yaml !== yaml || validation.revision !== current.revision) return "It is being checked";
    if (!validation.applied) return "Mend the error first";
    const { change, is_rewritten } = validation.applied;
    return change === "unchanged" && !is_rewritten && "It is the same as the current revision";
  }

  // A backtest that was asked for goes above the preview, which would push it out of view.
  const isTested = Boolean(testing.isRunning || testing.result || testing.failure);
  const backtestCard = <BacktestCard test={testing} yaml={yaml} />;
  const actions = (
    <>
      {draft && (
        <Button onClick={() => confirm("Discard your edits?") && setDraft(stream, null)}>Discard</Button>
      )}
      <Button icon="play" onClick={testing.run} isBusy={testing.isRunning}>
        Backtest
      </Button>
      <AdminButton
        kind="primary"
        onClick={editing.apply}
        isBusy={editing.isApplying}
        unavailable={obstacle()}
      >
        Apply
      </AdminButton>
    </>
  );
  return (
    <>
      {draft && hasConflict && (
        <Conflict stream={stream} draft={draft} current={current} revisions={revisions} />
      )}
      <FailureNotice failure={editing.failure} />
      {editing.isApplied && (
        <Notice tone="good">
          Applied. A changed rule starts with its next whole window.{" "}
          <a href={streamUrl(stream, "history")}>Its history</a> can roll this back.
        </Notice>
      )}
      <div class="halves">
        <Card
          title={`${stream}.yaml`}
          note={draft ? `a draft on revision ${draft.base.revision}` : `revision ${current.revision}`}
          actions={actions}
        >
          <div class="spec-editor">
            <Editor
              label="The stream's YAML"
              value={yaml}
              onChange={editing.edit}
              onSubmit={testing.run}
              language={YAML}
              marks={validation?.marks}
              startAt={rule}
              isShared
            />
          </div>
        </Card>
        <div class="stack">
          <Card title="Changes" note={`against revision ${current.revision}`}>
            <Changes validation={validation} />
          </Card>
          {isTested && backtestCard}
          {isAdmin && previewed && <Preview stream={stream} yaml={previewed} />}
          {!isTested && backtestCard}
        </div>
      </div>
    </>
  );
}

function Changes({ validation }: { validation?: Validation }): VNode {
  const isAdmin = useIsAdmin();
  if (!isAdmin)
    return (
      <Empty title="Your token is read-only">
        You can edit this and backtest it. Checking and applying it need the admin scope.
      </Empty>
    );
  if (!validation)
    return (
      <Empty title="Nothing has changed">
        What you type is checked as you go, and takes effect only when you apply it.
      </Empty>
    );
  const { applied, error } = validation;
  return (
    <div class="padded stack">
      {error && <Notice tone="bad">{error}</Notice>}
      {applied && <Warnings warnings={applied.warnings} />}
      {applied &&
        (applied.diff ? <Diff diff={applied.diff} /> : <p class="muted">{describeEmptyDiff(applied)}</p>)}
    </div>
  );
}

function describeEmptyDiff({ change, is_rewritten }: Applied): string {
  if (change !== "unchanged") return "Only a secret has changed.";
  return is_rewritten
    ? "Only comments or layout have changed. Applying keeps them, and makes no new revision."
    : "It means the same as it did.";
}
