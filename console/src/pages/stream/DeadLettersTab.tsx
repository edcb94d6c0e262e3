import type { VNode } from "preact";
import { replay } from "../../api/commands";
import { routes } from "../../api/routes";
import type { DeadLetter, Replay, StreamSpec } from "../../api/types";
import { useAction } from "../../state/action";
import { SELDOM_MS, useLive } from "../../state/live";
import { useParam } from "../../state/location";
import { useIsAdmin } from "../../state/session";
import { count } from "../../text/numbers";
import { dayAndClock } from "../../text/times";
import { streamUrl } from "../../text/url";
import { Button } from "../../ui/Button";
import { clip } from "../../ui/Grid";
import { Card } from "../../ui/Page";
import { Empty, FailureNotice, Loaded, Notice } from "../../ui/States";

const SHOWN = 100;

export function DeadLettersTab({ spec: { stream, sinks } }: { spec: StreamSpec }): VNode {
  const isAdmin = useIsAdmin();
  const [sink, setSink] = useParam("sink");
  const live = useLive(isAdmin ? routes.deadLetters(stream, SHOWN, sink) : null, SELDOM_MS);
  const replaying = useAction(() => replay(stream, sink).finally(live.refresh));
  if (!isAdmin) {
    return (
      <Empty title="Dead letters need the admin scope">
        They hold events as they were sent, before any field was masked. Sign in with an admin's token.
      </Empty>
    );
  }

  const actions = (
    <>
      <select aria-label="Sink" value={sink} onChange={(event) => setSink(event.currentTarget.value)}>
        <option value="">All sinks</option>
        {Object.keys(sinks).map((name) => (
          <option key={name}>{name}</option>
        ))}
      </select>
      <Button
        kind="primary"
        onClick={replaying.run}
        isBusy={replaying.isRunning}
        unavailable={
          live.isOutdated ? "They are being loaded" : !live.data?.length && "There is nothing to replay"
        }
      >
        Replay
      </Button>
    </>
  );
  return (
    <>
      <FailureNotice failure={replaying.failure} />
      {replaying.result?.map((outcome) => (
        <Outcome key={outcome.sink} stream={stream} outcome={outcome} />
      ))}
      <Card
        title="Dead letters"
        note={live.data?.length === SHOWN ? `the oldest ${SHOWN}; a replay takes all` : "oldest first"}
        actions={actions}
      >
        <Loaded live={live}>
          {(letters) =>
            letters.length > 0 ? (
              <ul class="list">
                {letters.map((letter, at) => (
                  <Letter key={at} letter={letter} />
                ))}
              </ul>
            ) : (
              <Empty title="No dead letters">
                An event that cannot be decoded, or that a store refuses, waits here until you replay it.
              </Empty>
            )
          }
        </Loaded>
      </Card>
    </>
  );
}

function Outcome({
  stream,
  outcome: { sink, replayed, remaining, error },
}: {
  stream: string;
  outcome: Replay;
}): VNode {
  if (error) {
    return (
      <Notice tone="bad">
        Sink {sink}: {count(replayed)} replayed, {count(remaining)} left: {error}
      </Notice>
    );
  }
  return (
    <Notice tone={remaining > 0 ? "warn" : "good"}>
      Sink {sink}: {count(replayed)} replayed, {count(remaining)} left.{" "}
      {remaining > 0 && (
        <>
          Mend the store or <a href={streamUrl(stream, "edit")}>the stream's format</a>, and replay again.
        </>
      )}
    </Notice>
  );
}

function Letter({ letter: { reason, sink, received, event } }: { letter: DeadLetter }): VNode {
  return (
    <li>
      <div class="row spread">
        <span class="name">{reason}</span>
        <small class="muted">
          {sink} · {dayAndClock(received)}
        </small>
      </div>
      <pre class="quoted">{clip(event)}</pre>
    </li>
  );
}
