import type { VNode } from "preact";
import { useMemo, useState } from "preact/hooks";
import { type Json, plain } from "../../api/json";
import { count, counted } from "../../text/numbers";
import { fieldTerm, isFieldName } from "../../text/search";
import { matches } from "../../ui/Controls";
import { BOOKKEEPING } from "../../ui/EventList";
import { Meter } from "../../ui/Figures";
import { clip } from "../../ui/Grid";
import { Icon } from "../../ui/Icon";
import { ColumnButton, FilterButtons } from "./FieldButtons";
import type { Hit } from "./hit";

const TOP_VALUES = 5;
const MAX_FIELDS = 200;

/** How many events have each field, in the order of the names, with Lancer's own fields last. */
export function fieldCounts(hits: Hit[]): [string, number][] {
  const counts = new Map<string, number>();
  for (const { fields } of hits)
    for (const name of fields.keys()) counts.set(name, (counts.get(name) ?? 0) + 1);
  const isOwn = (name: string): number => Number(name.startsWith("_"));
  return [...counts]
    .filter(([name]) => name === "_producer" || !BOOKKEEPING.includes(name))
    .sort(([a], [b]) => isOwn(a) - isOwn(b) || a.localeCompare(b));
}

/** How many events have each value of a field, the commonest first. A list counts for each of its items. */
function valueCounts(hits: Hit[], field: string): { text: string; value: Json; events: number }[] {
  const counts = new Map<string, { text: string; value: Json; events: number }>();
  for (const { fields } of hits) {
    const found = fields.get(field) ?? [];
    const values = (Array.isArray(found) ? found : [found]).filter((value) => value !== null);
    for (const [text, value] of new Map(values.map((value) => [plain(value), value]))) {
      counts.set(text, { text, value, events: (counts.get(text)?.events ?? 0) + 1 });
    }
  }
  return [...counts.values()].sort((a, b) => b.events - a.events);
}

/** The fields of the loaded events, each of which opens to its top values. */
export function Fields({ hits }: { hits: Hit[] }): VNode {
  const [wanted, setWanted] = useState("");
  const [isFolded, setFolded] = useState(true);
  const all = useMemo(() => fieldCounts(hits), [hits]);
  const fields = all.filter(([name]) => matches(wanted, name));
  return (
    <section class={isFolded ? "card fields folded" : "card fields"} aria-label="Fields">
      <header>
        <div>
          <h2>Fields</h2>
          <span class="muted">of {counted(hits.length, "loaded event")}</span>
        </div>
        <button
          type="button"
          class="button small"
          aria-expanded={!isFolded}
          onClick={() => setFolded(!isFolded)}
        >
          {isFolded ? "Show" : "Hide"}
        </button>
      </header>
      <input
        aria-label="Find a field"
        placeholder="Find a field"
        value={wanted}
        onInput={(event) => setWanted(event.currentTarget.value)}
      />
      <ul>
        {fields.slice(0, MAX_FIELDS).map(([name, events]) => (
          <Field key={name} name={name} events={events} hits={hits} />
        ))}
        {fields.length > MAX_FIELDS && (
          <li class="muted padded">and {count(fields.length - MAX_FIELDS)} more</li>
        )}
      </ul>
    </section>
  );
}

interface FieldProps {
  name: string;
  /** How many of the hits have it. */
  events: number;
  hits: Hit[];
}

function Field(props: FieldProps): VNode {
  const { name, events } = props;
  const [isOpen, setOpen] = useState(false);
  return (
    <li aria-label={name}>
      <div class="field-name">
        <button type="button" aria-expanded={isOpen} title={name} onClick={() => setOpen(!isOpen)}>
          <Icon name={isOpen ? "down" : "right"} />
          <span>{name}</span>
        </button>
        <small class="faint">{count(events)}</small>
        <ColumnButton field={name} />
      </div>
      {isOpen && <TopValues {...props} />}
    </li>
  );
}

function TopValues({ name, events, hits }: FieldProps): VNode {
  const values = useMemo(() => valueCounts(hits, name), [hits, name]);
  return (
    <div class="top-values">
      {values.slice(0, TOP_VALUES).map(({ text, value, events }) => (
        <div key={text} class="top-value">
          <span class="mono" title={clip(text)}>
            {clip(text) || <i class="faint">empty</i>}
          </span>
          <small class="muted" title={counted(events, "event")}>
            {((100 * events) / hits.length).toFixed(1).replace(".0", "")}%
          </small>
          <FilterButtons term={fieldTerm(name, value)} />
          <Meter share={events / hits.length} />
        </div>
      ))}
      <div class="top-value">
        <small class="muted">
          {counted(values.length, "value")} in {count(events)} of {count(hits.length)}
        </small>
        <FilterButtons term={isFieldName(name) ? `${name}:*` : undefined} />
      </div>
    </div>
  );
}
