import type { VNode } from "preact";
import { useCallback, useMemo, useState } from "preact/hooks";
import { count } from "../../text/numbers";
import { withQuery } from "../../text/url";
import { Button } from "../../ui/Button";
import { Choice } from "../../ui/Controls";
import { Page } from "../../ui/Page";
import { Empty, FailureNotice, Waiting, Warnings } from "../../ui/States";
import { Around } from "./Around";
import { countOverTime } from "./counts";
import { fieldCounts, Fields } from "./Fields";
import { type Found, type Hits, MAX_HITS, type Run, useHits } from "./hits";
import { useLoaded } from "../../state/loaded";
import { MarkerContext, markerFor } from "./Marked";
import { PatternField, Patterns } from "./Patterns";
import { ALL_TIME } from "./range";
import { Rows } from "./Rows";
import { SearchBar } from "./SearchBar";
import { Timeline } from "./Timeline";
import { change, useView, type View } from "./view";

const MODES = { events: "Events", patterns: "Patterns" };

export function ExplorePage(): VNode {
  return (
    <Page title="Explore">
      <Explorer />
    </Page>
  );
}

/** Searches the streams that the URL names, or only `stream`. */
export function Explorer({ stream }: { stream?: string }): VNode {
  const view = useView();
  const { query, range, isLive, around } = view;
  const [round, setRound] = useState(0);
  // Only these parts of the view ask the server again.
  const asked = JSON.stringify({ query, streams: stream ? [stream] : view.streams, range, isLive, round });
  const run = useMemo(() => JSON.parse(asked) as Run, [asked]);

  const hits = useHits(run);
  const counts = useLoaded(
    useCallback((signal: AbortSignal) => countOverTime(run, signal), [run]),
    isLive,
  );

  // A live list stands still while a row is open, so that the row can be read.
  const [open, setOpen] = useState<{ run: Run; keys: string[]; found: Found }>();
  const opened = open?.run === run && view.mode === "events" ? open.keys : [];
  const isHeld = isLive && opened.length > 0;
  const found = isHeld ? open?.found : hits.found;

  return (
    <MarkerContext.Provider value={useMemo(() => markerFor(query), [query])}>
      <SearchBar view={view} hasStreams={!stream} onRefresh={() => setRound(round + 1)} />
      <FailureNotice failure={hits.failure} />
      {!hits.failure && hits.isOutdated && !found?.hits.length && <Waiting>Searching…</Waiting>}
      {found && <Warnings warnings={found.warnings} />}
      {found?.hits.length === 0 && !hits.isOutdated && <Nothing run={run} />}
      {found && found.hits.length > 0 && (
        <div class="explore">
          <Fields hits={found.hits} />
          <Timeline counts={counts} range={range} />
          <section class="card results" aria-label="Results" aria-busy={hits.isOutdated}>
            <ResultsHead view={view} found={found} isHeld={isHeld} />
            {view.mode === "patterns" ? (
              <Patterns run={run} view={view} />
            ) : (
              <>
                <Rows
                  hits={found.hits}
                  columns={view.columns}
                  opened={opened}
                  onOpened={(keys) => setOpen({ run, keys, found })}
                />
                {found.hasOlder && <Older hits={hits} isLive={isLive} />}
              </>
            )}
          </section>
        </div>
      )}
      {around && <Around anchor={around} columns={view.columns} />}
    </MarkerContext.Provider>
  );
}

function ResultsHead({ view, found, isHeld }: { view: View; found: Found; isHeld: boolean }): VNode {
  const loaded = `${found.hasOlder ? "the newest" : "all"} ${count(found.hits.length)} shown`;
  const live = isHeld ? "; paused while a row is open" : "; following";
  return (
    <header>
      <Choice
        label="View"
        options={["events", "patterns"]}
        value={view.mode}
        onChange={(mode) => change({ mode })}
        show={(mode) => MODES[mode]}
      />
      {view.mode === "patterns" ? (
        <PatternField field={view.patternField} fields={fieldCounts(found.hits).map(([name]) => name)} />
      ) : (
        <span class="muted">{view.isLive ? loaded + live : loaded}</span>
      )}
    </header>
  );
}

function Older({
  hits: { found, isLoadingOlder, loadOlder },
  isLive,
}: {
  hits: Hits;
  isLive: boolean;
}): VNode {
  const isFull = (found?.hits.length ?? 0) >= MAX_HITS;
  return (
    <footer class="row padded muted">
      {isLive ? (
        "Turn Live off to load older events."
      ) : isFull ? (
        "For older events, narrow the range or the search."
      ) : (
        <Button isBusy={isLoadingOlder} onClick={loadOlder}>
          Load older events
        </Button>
      )}
    </footer>
  );
}

function Nothing({ run: { query, streams, range, isLive } }: { run: Run }): VNode {
  const isAllTime = range.since === ALL_TIME.since;
  return (
    <Empty title={`No events${query && " match"}${isAllTime ? "" : " in this range"}`}>
      {isLive && <p>Any that arrive will be shown.</p>}
      {query && (
        <p>
          Words match whole: <code>time*</code> finds <code>timeout</code>, and <code>time</code> does not.
        </p>
      )}
      {!isAllTime && <Button onClick={() => change({ range: ALL_TIME })}>Search all time</Button>}
      {!query && <a href={withQuery("/new", { stream: streams[0] })}>See how to send some</a>}
    </Empty>
  );
}
