import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { routes } from "../../api/routes";
import { SELDOM_MS, useLive } from "../../state/live";
import { useParam } from "../../state/location";
import { useTail } from "../../state/tail";
import { streamUrl } from "../../text/url";
import { Button } from "../../ui/Button";
import { EventList } from "../../ui/EventList";
import { Card } from "../../ui/Page";
import { FailureNotice, Loaded, Waiting } from "../../ui/States";
import { Explorer } from "../explore/ExplorePage";

const LONGEST_LOOK_BACK_S = 900;

export function EventsTab({ stream }: { stream: string }): VNode {
  const [where] = useParam("where");
  return where ? <Watch key={where} stream={stream} where={where} /> : <Explorer stream={stream} />;
}

/** Follows the events of which a SQL predicate is true. The search language cannot say all that a rule can. */
function Watch({ stream, where }: { stream: string; where: string }): VNode {
  const [isFollowing, setFollowing] = useState(true);
  const streams = useLive(routes.overview(), SELDOM_MS);
  const rate = streams.data?.find((one) => one.stream === stream)?.rate ?? 0;
  const lookBack = { rate, longestS: LONGEST_LOOK_BACK_S };
  const { events, failure } = useTail(stream, lookBack, isFollowing && streams.data !== undefined, where);
  const actions = (
    <>
      <a href={streamUrl(stream, "events")}>Search all events</a>
      <Button kind="small" icon={isFollowing ? "pause" : "play"} onClick={() => setFollowing(!isFollowing)}>
        {isFollowing ? "Pause" : "Follow"}
      </Button>
    </>
  );
  return (
    <Card title="Live events" note={<code>where {where}</code>} actions={actions}>
      <FailureNotice failure={failure} />
      {events.length > 0 && <EventList events={events} />}
      {events.length === 0 && !failure && isFollowing && (
        <Loaded live={streams}>{() => <Waiting>None has come lately. Waiting for the next…</Waiting>}</Loaded>
      )}
    </Card>
  );
}
