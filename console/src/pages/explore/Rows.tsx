import type { VNode } from "preact";
import { useMemo } from "preact/hooks";
import { type Json, plain } from "../../api/json";
import { counted, NONE } from "../../text/numbers";
import { day, preciseClock } from "../../text/times";
import { BOOKKEEPING } from "../../ui/EventList";
import { clip } from "../../ui/Grid";
import { Icon } from "../../ui/Icon";
import { Detail } from "./Detail";
import { ColumnButton } from "./FieldButtons";
import { fieldAmong, type Hit, messageField, textOf } from "./hit";
import { Marked } from "./Marked";

const LEVEL_FIELDS = ["level", "severity", "severity_text", "log.level"];
/** More than a row has room for. */
const SUMMARY_FIELDS = 16;

interface Props {
  hits: Hit[];
  columns: string[];
  /** The keys of the rows that are open. */
  opened: string[];
  onOpened: (keys: string[]) => void;
  /** Whether they are the lines around one event, which is then marked. */
  isContext?: boolean;
}

/** Events as a table, whose rows open. */
export function Rows({ hits, columns, opened, onOpened, isContext = false }: Props): VNode {
  const toggle = (key: string): void =>
    onOpened(opened.includes(key) ? opened.filter((other) => other !== key) : [...opened, key]);
  return (
    <div class="scroll">
      <table class="hits">
        <thead>
          <tr>
            <th scope="col">Time</th>
            <th scope="col">Stream</th>
            {columns.map((name) => (
              <th key={name} scope="col" class="chosen">
                {name} <ColumnButton field={name} />
              </th>
            ))}
            <th scope="col">Message</th>
          </tr>
        </thead>
        {hits.map((hit) => (
          <Row
            key={hit.key}
            hit={hit}
            columns={columns}
            isOpen={opened.includes(hit.key)}
            isCurrent={isContext && hit.distance === 0}
            onToggle={() => toggle(hit.key)}
          />
        ))}
      </table>
    </div>
  );
}

interface RowProps {
  hit: Hit;
  columns: string[];
  isOpen: boolean;
  isCurrent: boolean;
  onToggle: () => void;
}

function Row({ hit, columns, isOpen, isCurrent, onToggle }: RowProps): VNode {
  // A live list is drawn twice a second, and most of its rows stay as they are.
  const summary = useMemo(() => <Summary hit={hit} />, [hit]);

  function click({ target }: MouseEvent): void {
    const isSelecting = getSelection()?.isCollapsed === false;
    if (!isSelecting || (target as Element).closest("button")) onToggle();
  }

  return (
    <tbody aria-current={isCurrent || undefined}>
      <tr class="hit" onClick={click}>
        <td>
          <button type="button" aria-expanded={isOpen}>
            <Icon name={isOpen ? "down" : "right"} />
            <time dateTime={textOf(hit, "_time")}>
              <span class="faint">{day(hit.timeMs)}</span> {preciseClock(hit.timeMs)}
            </time>
          </button>
        </td>
        <td class="muted">{hit.stream}</td>
        {columns.map((name) => (
          <td key={name} class="chosen" data-title={name}>
            <div>{hit.fields.has(name) ? <Marked field={name} text={clip(textOf(hit, name))} /> : NONE}</div>
          </td>
        ))}
        <td class="message">{summary}</td>
      </tr>
      {isOpen && (
        <tr>
          <td class="detail" colSpan={columns.length + 3}>
            <Detail hit={hit} />
          </td>
        </tr>
      )}
    </tbody>
  );
}

function toneOf(level: string): string {
  if (/^(err|fatal|crit|alert|emerg|severe|panic)/i.test(level)) return "bad";
  return /^warn/i.test(level) ? "warn" : "quiet";
}

/** The level, the message's first line, and then the fields that say something else. */
function Summary({ hit }: { hit: Hit }): VNode {
  const [level, message] = [fieldAmong(hit, LEVEL_FIELDS), messageField(hit)];
  const [first = "", ...rest] = message ? textOf(hit, message).trim().split("\n") : [];
  const isTime = (value: Json): boolean => typeof value === "string" && Date.parse(value) === hit.timeMs;
  const others = [...hit.fields].filter(
    ([name, value]) => ![level, message, ...BOOKKEEPING].includes(name) && !isTime(value),
  );
  return (
    <div>
      {level && (
        <>
          <span class={`pill ${toneOf(textOf(hit, level))}`}>{clip(textOf(hit, level))}</span>{" "}
        </>
      )}
      {rest.length > 0 && (
        <>
          <span class="tag">+{counted(rest.length, "line")}</span>{" "}
        </>
      )}
      {message && <Marked field={message} text={`${clip(first)} `} />}
      <span class={message ? "muted" : undefined}>
        {others.slice(0, SUMMARY_FIELDS).map(([name, value]) => (
          <span key={name}>
            <span class="faint">{name}=</span>
            <Marked field={name} text={`${clip(plain(value))} `} />
          </span>
        ))}
      </span>
    </div>
  );
}
