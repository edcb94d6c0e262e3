// What Explore shows, and how the URL spells that.

import { useMemo } from "preact/hooks";
import { navigate, useUrl } from "../../state/location";
import { isRange, type Range, USUAL_RANGE } from "./range";

/** The event whose neighbours are shown. */
export interface Anchor {
  stream: string;
  producer: string;
  seq: string;
  time: string;
  /** How many events to show on either side. */
  lines: number;
}

export interface View {
  query: string;
  streams: string[];
  range: Range;
  columns: string[];
  mode: "events" | "patterns";
  /** The field that patterns are found in, if it is not the usual one. */
  patternField: string;
  isLive: boolean;
  around?: Anchor;
}

export const USUAL_LINES = 20;
export const MAX_LINES = 1_000;

export const BLANK: View = {
  query: "",
  streams: [],
  range: USUAL_RANGE,
  columns: [],
  mode: "events",
  patternField: "",
  isLive: false,
};

/** Whatever is malformed gets its usual value. */
function parse({ searchParams: params }: URL): View {
  const text = (name: string): string => params.get(name) ?? "";
  const range = { since: text("since") || USUAL_RANGE.since, until: text("until") };
  const anchor = {
    stream: text("around"),
    producer: text("producer"),
    seq: text("seq"),
    time: text("at"),
    lines: Math.min(MAX_LINES, Math.max(1, parseInt(text("lines")) || USUAL_LINES)),
  };
  const hasAnchor = anchor.stream && /^-?\d+$/.test(anchor.seq) && !isNaN(Date.parse(anchor.time));
  return {
    query: text("q"),
    streams: params.getAll("stream").filter(Boolean),
    range: isRange(range) ? range : USUAL_RANGE,
    columns: [...new Set(params.getAll("column"))],
    mode: text("view") === "patterns" ? "patterns" : "events",
    patternField: text("field"),
    isLive: text("live") === "1" && !range.until,
    around: hasAnchor ? anchor : undefined,
  };
}

export function useView(): View {
  const url = useUrl();
  return useMemo(() => parse(url), [url]);
}

/** The URL of a view, on this page unless another is named. */
export function viewUrl(view: View, path = location.pathname): string {
  const { range, around } = view;
  const params = {
    q: view.query,
    stream: view.streams,
    since: range.since === USUAL_RANGE.since ? "" : range.since,
    until: range.until,
    column: view.columns,
    view: view.mode === "events" ? "" : view.mode,
    field: view.patternField,
    live: view.isLive && !range.until ? "1" : "",
    around: around?.stream,
    producer: around?.producer,
    seq: around?.seq,
    at: around?.time,
    lines: around && around.lines !== USUAL_LINES ? String(around.lines) : "",
  };
  const pairs = Object.entries(params).flatMap(([name, values]) =>
    [values].flat().flatMap((value) => (value ? [[name, value]] : [])),
  );
  return pairs.length > 0 ? `${path}?${new URLSearchParams(pairs)}` : path;
}

/** Changes a part of the current view, as a step that Back undoes. */
export function change(part: Partial<View> | ((view: View) => Partial<View>), options = {}): void {
  const view = parse(new URL(location.href));
  navigate(viewUrl({ ...view, ...(typeof part === "function" ? part(view) : part) }), options);
}

/** Forgets the search, which is only in the URL. */
export function discardSearch(): void {
  if (/^\/(explore|streams\/[^/]+\/events)/.test(location.pathname)) {
    navigate(location.pathname, { replace: true });
  }
}
