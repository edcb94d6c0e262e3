import { stringify } from "../api/json";
import type { Alert } from "../api/types";
import { isFailing } from "./rules";

export type Query = Record<string, string | number | undefined>;

/** Parameters that are undefined or empty are left out. */
export function withQuery(path: string, query: Query): string {
  const given = Object.entries(query).filter(([, value]) => value !== undefined && value !== "");
  const search = new URLSearchParams(given.map(([name, value]) => [name, String(value)])).toString();
  return search ? `${path}?${search}` : path;
}

export const streamUrl = (stream: string, tab = "", query: Query = {}): string =>
  withQuery(`/streams/${encodeURIComponent(stream)}${tab && `/${tab}`}`, query);

export const ruleUrl = (stream: string, rule: string, query: Query = {}): string =>
  streamUrl(stream, "", { rule, ...query });

/** The page of its own failure. An alert that has ended has a passing result, so its first window is named. */
export function alertUrl({ stream, rule, group, verdict, window_start, since }: Alert): string {
  const window = (isFailing(verdict) && window_start) || since;
  return ruleUrl(stream, rule, { group: stringify(group), window });
}

export const sqlUrl = (sql: string): string => withQuery("/sql", { q: sql });
