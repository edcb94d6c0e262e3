import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { type JsonObject, plain, stringify } from "../api/json";
import type { Sample } from "../state/tail";
import { clock } from "../text/times";
import { Code } from "./Code";
import { clip } from "./Grid";

/** Shown only once an event is opened. */
export const BOOKKEEPING = ["_time", "_received", "_producer", "_seq"];

/** Events as a log: a line each, which opens to all of its fields. */
export function EventList({ events }: { events: Sample["events"] }): VNode {
  return (
    <div class="events">
      {events.map(({ id, fields }) => (
        <Event key={id} fields={fields} />
      ))}
    </div>
  );
}

function Event({ fields }: { fields: JsonObject }): VNode {
  const [isOpen, setOpen] = useState(false);
  const own = Object.entries(fields).filter(([name, value]) => value !== null && !BOOKKEEPING.includes(name));
  return (
    <details onToggle={(event) => setOpen(event.currentTarget.open)}>
      <summary>
        {typeof fields._time === "string" && <time dateTime={fields._time}>{clock(fields._time)}</time>}
        {own.map(([name, value]) => (
          <span key={name}>
            <span class="muted">{name}=</span>
            {clip(plain(value))}{" "}
          </span>
        ))}
      </summary>
      {isOpen && <Code text={stringify(fields, 2)} />}
    </details>
  );
}
