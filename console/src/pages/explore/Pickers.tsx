// Choosing where and when to search.

import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { routes } from "../../api/routes";
import { ONCE, useLive } from "../../state/live";
import { clock, day } from "../../text/times";
import { Button } from "../../ui/Button";
import { matches } from "../../ui/Controls";
import { Checkbox, Field, Form } from "../../ui/Form";
import { Menu } from "../../ui/Menu";
import { Loaded } from "../../ui/States";
import { between, describeRange, isRange, PRESETS, type Range, spanOf } from "./range";
import { change } from "./view";

/** From this many streams up, the list has a box to find one. */
const MANY_STREAMS = 10;
const DAY_MS = 86_400_000;

export function StreamPicker({ chosen }: { chosen: string[] }): VNode {
  const summary = chosen.length > 2 ? `${chosen.length} streams` : chosen.join(", ") || "All streams";
  return (
    <Menu label="Streams" summary={summary}>
      {() => <StreamList chosen={chosen} />}
    </Menu>
  );
}

function StreamList({ chosen }: { chosen: string[] }): VNode {
  const [wanted, setWanted] = useState("");
  const choose = (name: string, isChosen: boolean): void =>
    change({ streams: isChosen ? [...chosen, name] : chosen.filter((other) => other !== name) });
  return (
    <Loaded live={useLive(routes.streams(), ONCE)}>
      {(streams) => (
        <div class="stack tight">
          {streams.length >= MANY_STREAMS && (
            <input
              aria-label="Find a stream"
              placeholder="Find a stream"
              value={wanted}
              onInput={(event) => setWanted(event.currentTarget.value)}
            />
          )}
          <Checkbox isChecked={chosen.length === 0} onChange={() => change({ streams: [] })}>
            All streams
          </Checkbox>
          {[...new Set([...streams.map(({ stream }) => stream), ...chosen])]
            .filter((name) => matches(wanted, name))
            .map((name) => (
              <Checkbox key={name} isChecked={chosen.includes(name)} onChange={(isOn) => choose(name, isOn)}>
                {name}
              </Checkbox>
            ))}
        </div>
      )}
    </Loaded>
  );
}

export function RangePicker({ range }: { range: Range }): VNode {
  return (
    <Menu label="Time range" summary={describeRange(range)}>
      {(close) => (
        <RangeForm
          range={range}
          onChoose={(range) => {
            change({ range });
            close();
          }}
        />
      )}
    </Menu>
  );
}

const local = (ms: number): string => `${day(ms)}T${clock(ms)}`;

function RangeForm({ range, onChoose }: { range: Range; onChoose: (range: Range) => void }): VNode {
  const [typed, setTyped] = useState<Range>(() => {
    const nowMs = Date.now();
    const { fromMs, toMs } = spanOf(range, nowMs) ?? { fromMs: nowMs - DAY_MS, toMs: nowMs };
    return { since: local(fromMs), until: local(Math.ceil(toMs / 1000) * 1000) };
  });
  const problem = !(typed.until && isRange(typed)) && "Give two times, the earlier one first";
  const time = (label: string, end: keyof Range): VNode => (
    <Field label={label}>
      <input
        type="datetime-local"
        step={1}
        value={typed[end]}
        onInput={(event) => setTyped({ ...typed, [end]: event.currentTarget.value })}
      />
    </Field>
  );
  return (
    <div class="ranges">
      <div class="presets">
        {[...PRESETS].map(([since, title]) => (
          <button
            key={since}
            type="button"
            aria-pressed={since === range.since}
            onClick={() => onChoose({ since, until: "" })}
          >
            {title}
          </button>
        ))}
      </div>
      <Form onSubmit={() => problem || onChoose(between(Date.parse(typed.since), Date.parse(typed.until)))}>
        {time("From", "since")}
        {time("To", "until")}
        <Button unavailable={problem}>Use these times</Button>
      </Form>
    </div>
  );
}
