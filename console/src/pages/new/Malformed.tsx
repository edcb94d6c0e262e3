import type { VNode } from "preact";
import { useCallback } from "preact/hooks";
import { flush } from "../../api/commands";
import { requestJson } from "../../api/http";
import { routes } from "../../api/routes";
import type { Audit } from "../../api/types";
import { useLive } from "../../state/live";
import { useLoaded } from "../../state/loaded";
import { useIsAdmin } from "../../state/session";
import { counted } from "../../text/numbers";
import { streamUrl } from "../../text/url";
import { clip } from "../../ui/Grid";
import { Notice } from "../../ui/States";

/** A malformed event is in no tail, and becomes a dead letter only when a sink commits, so that is hurried. */
async function countDeadLetters(stream: string, signal: AbortSignal): Promise<number> {
  const sinks = async (): Promise<Audit["sinks"][string][]> =>
    Object.values((await requestJson<Audit>(routes.audit(stream), { signal })).sinks);
  let all = await sinks();
  if (all.some(({ pending }) => pending > 0)) {
    // One sink that is paused or down fails the flush, and the others have still committed.
    await flush(stream, signal).catch(() => undefined);
    all = await sinks();
  }
  return Math.max(0, ...all.map(({ dead_lettered, discarded = 0 }) => dead_lettered - discarded));
}

/** Tells of events that have arrived and could not be read. */
export function Malformed({ stream }: { stream: string }): VNode | null {
  const load = useCallback((signal: AbortSignal) => countDeadLetters(stream, signal), [stream]);
  const { data: count = 0 } = useLoaded(load, true);
  const letters = useLive(useIsAdmin() && count > 0 ? routes.deadLetters(stream, 1) : null);
  const first = letters.data?.[0];
  if (count === 0) return null;
  return (
    <>
      <Notice tone="warn">
        {counted(count, "event")} arrived, but could not be read{first && `: ${first.reason}`}. Send a
        well-formed one, or <a href={streamUrl(stream, "edit")}>set the stream's format</a> and replay its{" "}
        <a href={streamUrl(stream, "dead-letters")}>dead letters</a>.
      </Notice>
      {first && <pre class="quoted">{clip(first.event)}</pre>}
    </>
  );
}
