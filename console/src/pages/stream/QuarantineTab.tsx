import type { VNode } from "preact";
import { useCallback, useState } from "preact/hooks";
import { emptyQuarantine } from "../../api/commands";
import { plain } from "../../api/json";
import { gather, query, type Rows } from "../../api/rows";
import type { QuarantineReport } from "../../api/types";
import { useAction } from "../../state/action";
import { useLoaded } from "../../state/loaded";
import { useParam } from "../../state/location";
import { count, counted, sum } from "../../text/numbers";
import { identifier, literal } from "../../text/sql";
import { sqlUrl } from "../../text/url";
import { AdminButton, EditorButton } from "../../ui/Button";
import { Dialog } from "../../ui/Dialog";
import { Grid } from "../../ui/Grid";
import { Card } from "../../ui/Page";
import { Empty, Loaded, Notice } from "../../ui/States";

const SHOWN = 100;

const WAYS = {
  release: {
    verb: "Release",
    done: "released",
    about: "The sinks get them as they are, and no rule checks them again.",
  },
  discard: {
    verb: "Discard",
    done: "discarded",
    about: "They are deleted for good, and the ledger counts them.",
  },
};
type Way = keyof typeof WAYS;

interface Held {
  byRule: Map<string, number>;
  newest: Rows;
}

const tableOf = (stream: string): string => `quarantine.${identifier(stream)}`;

const newestSql = (stream: string, rule: string): string =>
  `select *\nfrom ${tableOf(stream)}\n${rule && `where _rule = ${literal(rule)}\n`}order by _received desc\nlimit ${SHOWN}`;

async function load(stream: string, rule: string, signal: AbortSignal): Promise<Held> {
  const counts = await gather(
    query(`select _rule, count(*) from ${tableOf(stream)} group by 1 order by 1`, signal),
  );
  const byRule = new Map(counts.rows.map(([name = null, events]) => [plain(name), Number(events)]));
  return { byRule, newest: await gather(query(newestSql(stream, rule), signal)) };
}

export function QuarantineTab({ stream }: { stream: string }): VNode {
  const [rule, setRule] = useParam("rule");
  const live = useLoaded(
    useCallback((signal: AbortSignal) => load(stream, rule, signal), [stream, rule]),
    true,
  );
  const [asked, setAsked] = useState<Way>();
  const [outcome, setOutcome] = useState<{ way: Way; reports: QuarantineReport[] }>();

  const byRule = live.data?.byRule ?? new Map<string, number>();
  const total = rule ? (byRule.get(rule) ?? 0) : sum([...byRule.values()]);
  const unavailable = total === 0 && "Nothing is quarantined";
  const actions = (
    <>
      <select aria-label="Rule" value={rule} onChange={(event) => setRule(event.currentTarget.value)}>
        <option value="">All rules</option>
        {[...new Set([...byRule.keys(), rule])].filter(Boolean).map((name) => (
          <option key={name} value={name}>
            {name} ({count(byRule.get(name) ?? 0)})
          </option>
        ))}
      </select>
      <a class="button" href={sqlUrl(newestSql(stream, rule))}>
        Query them
      </a>
      <AdminButton onClick={() => setAsked("discard")} unavailable={unavailable}>
        {WAYS.discard.verb}
      </AdminButton>
      <EditorButton stream={stream} onClick={() => setAsked("release")} unavailable={unavailable}>
        {WAYS.release.verb}
      </EditorButton>
    </>
  );
  return (
    <>
      {outcome?.reports.map(({ sink, events, waiting_for }) => (
        <Notice key={sink} tone={waiting_for ? "warn" : "good"}>
          Sink {sink}: {count(events)} {WAYS[outcome.way].done}.
          {waiting_for && ` It does not have them yet: ${waiting_for}`}
        </Notice>
      ))}
      <Card
        title="Quarantine"
        note={
          total > 0 && `${counted(total, "event")}${total > SHOWN ? `; the newest ${SHOWN} are shown` : ""}`
        }
        actions={actions}
      >
        <Loaded live={live}>
          {({ newest }) =>
            newest.rows.length > 0 ? (
              <Grid
                label="Quarantined events"
                columns={newest.columns}
                rows={newest.rows}
                marked={["_rule"]}
              />
            ) : (
              <Empty title="Nothing is quarantined">
                <p>
                  A rule with <code>quarantine: true</code> keeps its failing events here, out of the sinks,
                  until you release or discard them.
                </p>
              </Empty>
            )
          }
        </Loaded>
      </Card>
      {asked && (
        <Confirm
          {...{ stream, rule, total }}
          way={asked}
          onDone={(reports) => {
            setOutcome({ way: asked, reports });
            live.refresh();
          }}
          onClose={() => setAsked(undefined)}
        />
      )}
    </>
  );
}

interface ConfirmProps {
  stream: string;
  rule: string;
  total: number;
  way: Way;
  onDone: (reports: QuarantineReport[]) => void;
  onClose: () => void;
}

function Confirm({ stream, rule, total, way, onDone, onClose }: ConfirmProps): VNode {
  const action = useAction(() => emptyQuarantine(stream, way, rule).then(onDone).then(onClose));
  const { verb, about } = WAYS[way];
  return (
    <Dialog
      title={`${verb} ${counted(total, "event")}`}
      verb={verb}
      isFinal={way === "discard"}
      action={action}
      onClose={onClose}
    >
      <p class="muted">
        This takes all the events that <strong>{rule || "any rule"}</strong> has quarantined. {about}
      </p>
    </Dialog>
  );
}
