import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { addSilence } from "../../api/commands";
import { type JsonObject, plain } from "../../api/json";
import { routes } from "../../api/routes";
import { useAction } from "../../state/action";
import { ONCE, useLive } from "../../state/live";
import { useSession } from "../../state/session";
import { describeSubject } from "../../text/rules";
import { EditorButton } from "../../ui/Button";
import { Choice } from "../../ui/Controls";
import { Dialog } from "../../ui/Dialog";
import { Ago } from "../../ui/Figures";
import { Checkbox, Field } from "../../ui/Form";
import { Notice } from "../../ui/States";

const LENGTHS = ["1h", "4h", "8h", "1d", "7d"];

interface Props {
  stream: string;
  rule: string;
  group: JsonObject;
}

export function SilenceButton(props: Props): VNode {
  const [isOpen, setOpen] = useState(false);
  return (
    <>
      <EditorButton stream={props.stream} kind="small" onClick={() => setOpen(true)}>
        Silence
      </EditorButton>
      {isOpen && <SilenceDialog {...props} onClose={() => setOpen(false)} />}
    </>
  );
}

function SilenceDialog({ stream, rule, group, onClose }: Props & { onClose: () => void }): VNode {
  const { alerts } = useSession();
  const silences = useLive(routes.silences(), ONCE);
  const [length, setLength] = useState("1h");
  const [isNarrow, setNarrow] = useState(true);
  const [comment, setComment] = useState("");

  const subject = describeSubject({ rule, group });
  const values = Object.fromEntries(
    Object.entries(isNarrow ? group : {}).map(([key, value]) => [key, plain(value)]),
  );
  const existing = silences.data?.find(
    (one) => one.stream === stream && one.rule === rule && isSame(one.group, values),
  );

  const action = useAction(async () => {
    const silence = { rule, group: values, for: length, comment: comment.trim() || null };
    // Only a silence that has been shown is replaced. One that was made meanwhile is shown next.
    await addSilence(stream, { ...silence, if_absent: !existing }).finally(silences.refresh);
    alerts.refresh();
    onClose();
  });
  const isOvertaken = action.failure?.status === 409 && existing;

  return (
    <Dialog
      title={`Silence ${stream}: ${rule}`}
      verb={existing ? "Replace it" : "Silence"}
      action={isOvertaken ? { ...action, failure: undefined } : action}
      onClose={onClose}
    >
      <p class="muted">
        This mutes{" "}
        <strong>{subject && isNarrow ? `only ${subject}` : "every alert of the rule, in every group"}</strong>
        . A muted alert is still listed, but its receivers hear nothing new until the silence ends.
      </p>
      <Choice label="For how long" options={LENGTHS} value={length} onChange={setLength} />
      {subject && (
        <Checkbox isChecked={isNarrow} onChange={setNarrow}>
          Only for {subject}
        </Checkbox>
      )}
      <Field label="Why">
        <input
          value={comment}
          placeholder="Optional"
          onInput={(event) => setComment(event.currentTarget.value)}
        />
      </Field>
      {existing && (
        <Notice tone="warn">
          This already has a silence, which ends <Ago at={existing.until} />
          {existing.comment && `: “${existing.comment}”`}. Yours would replace its end and its reason.
        </Notice>
      )}
    </Dialog>
  );
}

const isSame = (a: Record<string, string>, b: Record<string, string>): boolean =>
  Object.keys({ ...a, ...b }).every((key) => a[key] === b[key]);
