import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { routes } from "../../api/routes";
import type { StreamSummary } from "../../api/types";
import { type Live, ONCE, useLive } from "../../state/live";
import { newestEvents } from "../../text/sql";
import { sqlUrl } from "../../text/url";
import { AddStream } from "../../ui/AddStream";
import { Card } from "../../ui/Page";
import { Empty, Loaded } from "../../ui/States";

/** The streams that can be queried, each of which opens to its columns. */
export function Tables({ streams }: { streams: Live<StreamSummary[]> }): VNode {
  return (
    <Card title="Streams">
      <Loaded live={streams}>
        {(all) =>
          all.length > 0 ? (
            <div class="tables">
              {all.map(({ stream }) => (
                <Stream key={stream} stream={stream} />
              ))}
            </div>
          ) : (
            <Empty title="None yet">
              <AddStream />
            </Empty>
          )
        }
      </Loaded>
    </Card>
  );
}

function Stream({ stream }: { stream: string }): VNode {
  const [isOpen, setOpen] = useState(false);
  const live = useLive(isOpen ? routes.schema(stream) : null, ONCE);
  return (
    <details onToggle={(event) => setOpen(event.currentTarget.open)}>
      <summary>{stream}</summary>
      {isOpen && (
        <Loaded live={live}>
          {(columns) => (
            <ul>
              <li>
                <a href={sqlUrl(newestEvents(stream))}>Its newest events</a>
              </li>
              {columns.map(({ name, type }) => (
                <li key={name}>
                  <code>{name}</code> <small class="muted">{type}</small>
                </li>
              ))}
            </ul>
          )}
        </Loaded>
      )}
    </details>
  );
}
