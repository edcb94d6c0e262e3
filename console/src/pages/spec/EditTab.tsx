import { yaml as yamlLanguage } from "@codemirror/lang-yaml";
import type { VNode } from "preact";
import { backtest } from "../../api/commands";
import { routes } from "../../api/routes";
import type { Applied, Revision } from "../../api/types";
import { useAction } from "../../state/action";
import { setDraft } from "../../state/drafts";
import { useLive } from "../../state/live";
import { useParam } from "../../state/location";
import { useMayEdit } from "../../state/session";
import { streamUrl } from "../../text/url";
import { Button, EditorButton } from "../../ui/Button";
import { Diff } from "../../ui/Code";
import { Editor } from "../../ui/editor/Editor";
import { Card } from "../../ui/Page";
import { Empty, FailureNotice, Loaded, Notice, Warnings } from "../../ui/States";
import { BacktestCard } from "./BacktestCard";
import { Conflict } from "./Conflict";
import { useEditing } from "./editing";
import { hasTransform, templateOf } from "./outline";
import { Preview } from "./Preview";
import { Template } from "./Template";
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
  const mayEdit = useMayEdit(stream);
  const template = templateOf(current.yaml);
  const [rule] = useParam("rule");
  const editing = useEditing(stream, current, revisions, refresh);
  const { draft, yaml, hasConflict } = editing;

  const validation = useValidation(stream, mayEdit && draft ? yaml : null, current.revision);
  const testing = useAction(async () => ({ yaml, ...(await backtest(stream, yaml, "1h")) }));
  // The preview follows the pauses in the typing, as the validation does.
  const checked = validation?.yaml ?? (draft ? undefined : yaml);
  // Another template may bring a transform with it.
  const mayTransform = (text: string): boolean =>
    [text, current.yaml].some(hasTransform) || templateOf(text) !== template;
  const previewed = checked && mayTransform(checked) ? checked : undefined;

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
  const backtestCard = <BacktestCard test={testing} yaml={yaml} expanded={current.yaml} />;
  const actions = (
    <>
      {draft && (
        <Button onClick={() => confirm("Discard your edits?") && setDraft(stream, null)}>Discard</Button>
      )}
      <Button icon="play" onClick={testing.run} isBusy={testing.isRunning}>
        Backtest
      </Button>
      <EditorButton
        stream={stream}
        kind="primary"
        onClick={editing.apply}
        isBusy={editing.isApplying}
        unavailable={obstacle()}
      >
        Apply
      </EditorButton>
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
          {template && <Template template={template} current={current} rule={rule} />}
          <Card title="Changes" note={`against revision ${current.revision}`}>
            <Changes stream={stream} validation={validation} />
          </Card>
          {isTested && backtestCard}
          {mayEdit && previewed && <Preview stream={stream} yaml={previewed} />}
          {!isTested && backtestCard}
        </div>
      </div>
    </>
  );
}

function Changes({ stream, validation }: { stream: string; validation?: Validation }): VNode {
  if (!useMayEdit(stream))
    return (
      <Empty title="You can only read this stream">
        You can edit this and backtest it. Checking and applying it need the edit scope for this stream.
      </Empty>
    );
  if (!validation)
    return (
      <Empty title="Nothing has changed">
        What you type is checked as you go, and takes effect only when you apply it.
      </Empty>
    );
  const { yaml, applied, error } = validation;
  return (
    <div class="padded stack">
      {error && <Notice tone="bad">{error}</Notice>}
      {applied && <Warnings warnings={applied.warnings} />}
      {applied &&
        (applied.diff ? (
          <Diff diff={applied.diff} />
        ) : (
          <p class="muted">{describeEmptyDiff(applied, yaml)}</p>
        ))}
    </div>
  );
}

function describeEmptyDiff({ change, is_rewritten }: Applied, yaml: string): string {
  if (change !== "unchanged") return "Only a secret has changed.";
  if (!is_rewritten) return "It means the same as it did.";
  return templateOf(yaml)
    ? "The expanded spec stays the same, so applying makes no new revision. A setting that your text gives does not follow the template, even if its value is the same."
    : "Only comments or layout have changed. Applying keeps them, and makes no new revision.";
}
