import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { liftSilence } from "../../api/commands";
import { routes } from "../../api/routes";
import type { StreamSilence } from "../../api/types";
import { useAction } from "../../state/action";
import { useLive } from "../../state/live";
import { useSession } from "../../state/session";
import { describeGroup, describeSubject } from "../../text/rules";
import { ruleUrl, streamUrl } from "../../text/url";
import { EditorButton } from "../../ui/Button";
import { Dialog } from "../../ui/Dialog";
import { Ago } from "../../ui/Figures";
import { Card } from "../../ui/Page";
import { Empty, Loaded } from "../../ui/States";
import { type Column, Table } from "../../ui/Table";

export function Silences(): VNode {
  const live = useLive(routes.silences());
  const [lifting, setLifting] = useState<StreamSilence>();

  const columns: Column<StreamSilence>[] = [
    {
      title: "Silence",
      kind: "wide",
      cell: ({ stream, rule, group, comment }) => (
        <>
          <div class="row">
            <a class="name" href={rule === null ? streamUrl(stream, "rules") : ruleUrl(stream, rule)}>
              {stream}: {rule ?? "every rule"}
            </a>
            <span class="tag">{describeSubject({ rule, group }) || "every group"}</span>
          </div>
          <small class="muted">{comment}</small>
        </>
      ),
    },
    { title: "Ends", kind: "number", cell: ({ until }) => <Ago at={until} /> },
    {
      title: "Lift",
      kind: "actions",
      cell: (silence) => (
        <EditorButton stream={silence.stream} kind="small" onClick={() => setLifting(silence)}>
          Lift
        </EditorButton>
      ),
    },
  ];
  return (
    <>
      {lifting && <Lift silence={lifting} onDone={live.refresh} onClose={() => setLifting(undefined)} />}
      <Card title="Silences">
        <Loaded live={live}>
          {(silences) =>
            silences.length > 0 ? (
              <Table
                columns={columns}
                rows={silences}
                keyOf={({ stream, rule, group }) => `${stream} ${rule} ${describeGroup(group)}`}
              />
            ) : (
              <Empty title="Nothing is silenced">
                <p>
                  Choose Silence on <a href="/alerts">an alert</a> or on a rule, to keep it from its receivers
                  for a while.
                </p>
              </Empty>
            )
          }
        </Loaded>
      </Card>
    </>
  );
}

interface LiftProps {
  silence: StreamSilence;
  onDone: () => void;
  onClose: () => void;
}

/** It asks first, or a double click would also lift the silence whose row moves up under the pointer. */
function Lift({ silence, onDone, onClose }: LiftProps): VNode {
  const { alerts } = useSession();
  const action = useAction(async () => {
    await liftSilence(silence).finally(onDone);
    alerts.refresh();
    onClose();
  });
  return (
    <Dialog
      title={`Lift the silence of ${silence.stream}: ${silence.rule ?? "every rule"}`}
      verb="Lift"
      action={action}
      onClose={onClose}
    >
      <p class="muted">
        It covers <strong>{describeSubject(silence) || "every group"}</strong>. Receivers will be told of any
        alert that is still firing.
      </p>
    </Dialog>
  );
}
