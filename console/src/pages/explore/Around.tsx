import type { VNode } from "preact";
import { useCallback, useLayoutEffect, useState } from "preact/hooks";
import { gather, search } from "../../api/rows";
import { count } from "../../text/numbers";
import { quote } from "../../text/search";
import { Button } from "../../ui/Button";
import { useModal } from "../../ui/Dialog";
import { Empty, Loaded, Warnings } from "../../ui/States";
import { hitOf } from "./hit";
import { useLoaded } from "../../state/loaded";
import { between } from "./range";
import { Rows } from "./Rows";
import { type Anchor, change, MAX_LINES } from "./view";

const close = (): void => change({ around: undefined });

/** What an event's producer sent before and after it, whatever the search is. */
export function Around({ anchor, columns }: { anchor: Anchor; columns: string[] }): VNode {
  const { stream, producer, seq, time, lines } = anchor;
  const dialog = useModal();
  const [opened, setOpened] = useState<string[]>([]);
  const load = useCallback(
    async (signal: AbortSignal) => {
      const [query, ms] = [`_producer=${quote(producer)} _seq=${seq}`, Date.parse(time)];
      const request = { query, streams: [stream], ...between(ms, ms + 1), limit: 1, context: lines };
      const { rows, warnings } = await gather(search(request, signal));
      return { hits: rows.map(hitOf), warnings };
    },
    [stream, producer, seq, time, lines],
  );
  const answer = useLoaded(load);
  useLayoutEffect(
    () => dialog.current?.querySelector("[aria-current]")?.scrollIntoView({ block: "center" }),
    [dialog, answer.data],
  );

  const more = (): void =>
    change({ around: { ...anchor, lines: Math.min(MAX_LINES, 3 * lines) } }, { replace: true });
  return (
    <dialog
      ref={dialog}
      class="around card"
      aria-label="Lines around"
      onClose={({ currentTarget }) => currentTarget.isConnected && close()}
    >
      <header>
        <div>
          <h2>Lines around</h2>
          <span class="muted">
            up to {count(lines)} on either side, from the same producer, the oldest first
          </span>
        </div>
        <div class="row">
          <Button onClick={more} unavailable={lines === MAX_LINES && "This is the most that can be shown"}>
            Show more
          </Button>
          <Button onClick={close}>Close</Button>
        </div>
      </header>
      <Loaded live={answer}>
        {({ hits, warnings }) => (
          <>
            <Warnings warnings={warnings} />
            {hits.length > 0 ? (
              <Rows hits={hits} columns={columns} opened={opened} onOpened={setOpened} isContext />
            ) : (
              <Empty title="This event was not found">It may have expired, or been erased.</Empty>
            )}
          </>
        )}
      </Loaded>
    </dialog>
  );
}
