import type { VNode } from "preact";
import { routes } from "../../api/routes";
import type { Placement, Status } from "../../api/types";
import { useLive } from "../../state/live";
import { count, knownSum, UNKNOWN } from "../../text/numbers";
import { Page, type Tile, Tiles } from "../../ui/Page";
import { Loaded, Warnings } from "../../ui/States";
import { Backends, Nodes } from "./Nodes";
import { isCheckingUnknown, Placements } from "./Placements";

export function ClusterPage(): VNode {
  const live = useLive(routes.status());
  return (
    <Page title="Cluster" summary="Which node works on which stream, and how each is coping">
      <Loaded live={live}>
        {(status) => (
          <>
            <Warnings warnings={status.warnings} />
            <Tiles tiles={[nodesUp(status, live.failure !== undefined), ...totals(status.streams)]} />
            <Nodes nodes={status.nodes} />
            {status.influx && <Backends backends={status.influx} />}
            <Placements streams={status.streams} />
          </>
        )}
      </Loaded>
    </Page>
  );
}

/** A node that was stopped leaves the list, so a full count does not mean that every role is filled. */
function nodesUp({ nodes, missing_roles }: Status, isStale: boolean): Tile {
  const label = "Nodes up";
  if (isStale) return { label, value: UNKNOWN };
  const up = nodes.filter(({ state }) => state === "up").length;
  const note = [`of ${nodes.length}`, ...missing_roles.map((role) => `no ${role} node`)].join(", ");
  return { label, value: count(up), note, tone: (up < nodes.length || missing_roles.length > 0) && "bad" };
}

function totals(streams: Placement[]): Tile[] {
  const inTier = (wanted: Placement["tier"]): string =>
    count(streams.filter(({ tier }) => tier === wanted).length);
  const cutBack = streams.map((row) =>
    isCheckingUnknown(row) ? null : Number(row.checking === "sampled" || row.checking === "paused"),
  );
  const rates = streams.map(({ rate }) => rate);
  return [
    {
      label: "Events",
      value: knownSum(rates, count),
      note: "a second",
      tone: rates.includes(null) && "warn",
    },
    {
      label: "Small / medium / large",
      value: [inTier("small"), inTier("medium"), inTier("large")].join(" / "),
    },
    {
      label: "Sampled or paused",
      value: knownSum(cutBack, count),
      note: "streams",
      tone: cutBack.some((one) => one !== 0) && "warn",
    },
  ];
}
