// Every route that the console reads, with the type of its answer.

import { type Query, withQuery } from "../text/url";
import type * as api from "./types";

/** A path that answers a GET with a `T`. */
export type Route<T> = string & { readonly answer?: T };

export const streamPath = (stream: string, rest = "", query: Query = {}): string =>
  withQuery(`/v1/streams/${encodeURIComponent(stream)}${rest}`, query);

export type AuditFilter = Record<"stream" | "by" | "since" | "before", string>;

export const routes = {
  login: (): Route<api.SignInOptions> => "/v1/login",
  caller: (): Route<api.Caller> => "/v1/caller",
  server: (): Route<api.ServerInfo> => "/v1/server",
  status: (): Route<api.Status> => "/v1/status",
  streams: (): Route<api.StreamSummary[]> => "/v1/streams",
  overview: (): Route<api.StreamOverview[]> => "/v1/overview",
  agents: (): Route<api.AgentStatus[]> => "/v1/agents",
  report: (day?: string): Route<api.Report> => withQuery("/v1/report", { day }),
  templates: (): Route<api.TemplateSummary[]> => "/v1/templates",
  auditLog: (filter: AuditFilter, limit: number): Route<api.AuditEntry[]> =>
    withQuery("/v1/audit-log", { ...filter, limit }),

  alerts: (): Route<api.Alert[]> => "/v1/alerts",
  alertHistory: (since: string, stream?: string): Route<api.AlertChange[]> =>
    withQuery("/v1/alerts/history", { since, stream }),
  silences: (): Route<api.StreamSilence[]> => "/v1/silences",
  receivers: (): Route<api.ReceiverStatus[]> => "/v1/receivers",

  spec: (stream: string): Route<api.StreamSpec> => streamPath(stream),
  audit: (stream: string): Route<api.Audit> => streamPath(stream, "/audit"),
  traffic: (stream: string, since: string, shift?: string): Route<api.Traffic> =>
    streamPath(stream, "/traffic", { since, shift }),
  producers: (stream: string): Route<api.ProducerStatus[]> => streamPath(stream, "/producers"),
  schema: (stream: string): Route<api.ColumnInfo[]> => streamPath(stream, "/schema"),
  schemaChanges: (stream: string): Route<api.ColumnChange[]> => streamPath(stream, "/schema/changes"),
  deadLetters: (stream: string, limit: number, sink?: string): Route<api.DeadLetter[]> =>
    streamPath(stream, "/dead-letters", { limit, sink }),
  revisions: (stream: string, limit: number, before?: string): Route<api.Revision[]> =>
    streamPath(stream, "/revisions", { limit, before }),
  suggestion: (stream: string): Route<api.Suggestion> => streamPath(stream, "/suggestion"),
  rules: (stream: string): Route<api.RuleStatus[]> => streamPath(stream, "/rules"),
  ruleHistory: (stream: string, rule: string, since: string, group?: string): Route<api.RuleHistory> =>
    streamPath(stream, "/rules/history", { rule, since, group }),
  failure: (stream: string, rule: string, window: string, group?: string): Route<api.Evidence> =>
    streamPath(stream, "/rules/failure", { rule, window, group }),
};
