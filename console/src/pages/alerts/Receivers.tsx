import type { VNode } from "preact";
import { routes } from "../../api/routes";
import type { ReceiverStatus } from "../../api/types";
import { useLive } from "../../state/live";
import { useIsAdmin } from "../../state/session";
import { Badge } from "../../ui/Badge";
import { Trouble } from "../../ui/Figures";
import { Card } from "../../ui/Page";
import { Empty, Loaded } from "../../ui/States";
import { type Column, Table } from "../../ui/Table";

const COLUMNS: Column<ReceiverStatus>[] = [
  {
    title: "Receiver",
    kind: "wide",
    cell: ({ receiver, error }) => (
      <>
        <span class="name">{receiver}</span>
        {error && <small class="line bad">{error}</small>}
      </>
    ),
  },
  {
    title: "State",
    hint: "A failing one did not take the last message that it was sent",
    cell: ({ error }) => <Badge state={error ? "failing" : "ok"} />,
  },
  { title: "Waiting", kind: "number", cell: ({ waiting }) => <Trouble value={waiting} tone="warn" /> },
  { title: "Given up", kind: "number", cell: ({ dropped }) => <Trouble value={dropped} tone="bad" /> },
];

export function Receivers(): VNode {
  const isAdmin = useIsAdmin();
  const live = useLive(isAdmin ? routes.receivers() : null);
  if (!isAdmin) {
    return (
      <Empty title="Receivers need the admin scope">
        A stream whose receiver is failing says so in <a href="/">the list of streams</a>.
      </Empty>
    );
  }
  return (
    <Card title="Receivers" note="and how their messages are faring">
      <Loaded live={live}>
        {(receivers) =>
          receivers.length > 0 ? (
            <Table columns={COLUMNS} rows={receivers} keyOf={({ receiver }) => receiver} />
          ) : (
            <Empty title="Nobody is told of alerts">
              <p>
                Add a receiver with <code>lancer apply</code>, and name it in a stream's <code>notify</code>.
              </p>
            </Empty>
          )
        }
      </Loaded>
    </Card>
  );
}
