import type { VNode } from "preact";
import { useCallback } from "preact/hooks";
import { preview } from "../../api/commands";
import { type JsonObject, leaves, stringify } from "../../api/json";
import type { Previewed } from "../../api/types";
import { useLoaded } from "../../state/loaded";
import { counted } from "../../text/numbers";
import { Button } from "../../ui/Button";
import { Diff } from "../../ui/Code";
import { BOOKKEEPING } from "../../ui/EventList";
import { clip } from "../../ui/Grid";
import { Card } from "../../ui/Page";
import { Empty, Loaded } from "../../ui/States";

/** The newest events under a text's transform, against what the current revision makes of them. */
export function Preview({ stream, yaml }: { stream: string; yaml: string }): VNode {
  const live = useLoaded(useCallback((signal: AbortSignal) => preview(stream, yaml, signal), [stream, yaml]));
  return (
    <Card
      title="Transform"
      note={live.data && `on the newest ${counted(live.data.length, "event")}`}
      actions={
        <Button kind="small" onClick={live.refresh}>
          Look again
        </Button>
      }
      isOutdated={live.isOutdated}
    >
      <Loaded live={{ ...live, isOutdated: false }}>
        {(events) =>
          events.length > 0 ? (
            <ul class="list preview" tabIndex={0}>
              {events.map((event, at) => (
                <Event key={at} event={event} />
              ))}
            </ul>
          ) : (
            <Empty title="There is nothing to try it on">
              The buffer has no events. Send some, and look again.
            </Empty>
          )
        }
      </Loaded>
    </Card>
  );
}

function Event({ event: { before, after, note } }: { event: Previewed }): VNode {
  const [old, fresh] = [fieldsOf(before), fieldsOf(after)];
  const lines = [
    ...old.map((field) => `${fresh.includes(field) ? " " : "-"} ${clip(field)}`),
    ...fresh.filter((field) => !old.includes(field)).map((field) => `+ ${clip(field)}`),
  ];
  const remark = note ?? (after ? undefined : "The event is dropped.");
  return (
    <li>
      {remark && <small class="warn">{remark}</small>}
      {lines.length > 0 && <Diff diff={lines.join("\n")} />}
    </li>
  );
}

const fieldsOf = (event: JsonObject | null): string[] =>
  leaves(event ?? {})
    .filter(([path, value]) => value !== null && !BOOKKEEPING.includes(path))
    .map(([path, value]) => `${path}: ${stringify(value)}`);
