import type { VNode } from "preact";
import { useLayoutEffect, useState } from "preact/hooks";
import { Button } from "../../ui/Button";
import { Search } from "../../ui/Controls";
import { Form } from "../../ui/Form";
import { Menu } from "../../ui/Menu";
import { RangePicker, StreamPicker } from "./Pickers";
import { USUAL_RANGE } from "./range";
import { change, type View } from "./view";

const SYNTAX = [
  ["timeout", "the word, in any field and any letter case"],
  ["time*", "a word that starts so"],
  ['"read timed out"', "the phrase"],
  ["level:error", "the word or phrase, in that field"],
  ['user="Ada"', "the field is exactly that"],
  ["status>=500", "a comparison: = != < <= > >="],
  ["trace_id:*", "the field is present"],
  ["a b", "both"],
  ["(a or b) c", "either of two, and a third"],
  ["-healthcheck", "not that"],
];

interface Props {
  view: View;
  /** A stream's own page has no choice of streams. */
  hasStreams: boolean;
  /** Runs the same search again. */
  onRefresh: () => void;
}

export function SearchBar({ view: { query, streams, range, isLive }, hasStreams, onRefresh }: Props): VNode {
  const [typed, setTyped] = useState(query);
  useLayoutEffect(() => setTyped(query), [query]);

  const submit = (): void => (typed.trim() === query ? onRefresh() : change({ query: typed.trim() }));
  const toggleLive = (): void =>
    change({ query: typed.trim(), isLive: !isLive, range: range.until ? USUAL_RANGE : range });

  return (
    <div class="search-bar">
      <Form class="query" onSubmit={submit}>
        <Search
          label="Search"
          placeholder='"timed out" level:error status>=500'
          value={typed}
          onChange={setTyped}
        />
        <Button kind="primary">Search</Button>
      </Form>
      {hasStreams && <StreamPicker chosen={streams} />}
      <RangePicker range={range} />
      <button type="button" class="button" aria-pressed={isLive} onClick={toggleLive}>
        <span class="dot" />
        Live
      </button>
      <Menu label="Help" summary="Syntax">
        {() => (
          <dl class="syntax">
            {SYNTAX.map(([example, meaning]) => (
              <div key={example}>
                <dt class="mono">{example}</dt>
                <dd class="muted">{meaning}</dd>
              </div>
            ))}
          </dl>
        )}
      </Menu>
    </div>
  );
}
