// The parts of the API's messages that the console uses. `/v1/openapi.json` describes each field.

import type { Json, JsonObject } from "./json";

/** RFC 3339. */
export type Timestamp = string;
export type Priority = "P0" | "P1" | "P2";
export type Health = "failing" | "unknown" | "warning" | "ok" | "idle";
export type Verdict = "pass" | "warn" | "fail" | "no_data" | "error";
export type Verdicts = Partial<Record<Verdict, number>>;

export interface ServerInfo {
  version: string;
  logstream: string | null;
}

// Access

export type Scope = "ingest" | "read" | "edit" | "admin";

export interface Permit {
  scopes: Scope[];
  /** Names, in which `*` stands for any text. */
  streams: string[];
}

export interface Caller extends Permit {
  name: string | null;
  also?: Permit[];
  is_session?: boolean;
}

export interface NewToken extends Caller {
  token: string;
}

export interface SignInOptions {
  provider: string | null;
}

export interface SignInAttempt {
  url: string;
  state: string;
  nonce: string;
  verifier: string;
}

export interface AuditEntry {
  at: Timestamp;
  by: string | null;
  action: string;
  stream: string | null;
  detail: string;
  outcome: "done" | "unknown";
}

// Streams

export interface StreamSummary {
  stream: string;
}

export interface StreamOverview {
  stream: string;
  owner: string | null;
  priority: Priority;
  health: Health;
  problems: string[];
  rate: number | null;
  minutes: number[];
  loss_percent: number | null;
  delay_ms: number | null;
  sink_lag: number | null;
  rules: Verdicts;
}

/** With all that its template gives it, so it must never be applied. */
export interface StreamSpec {
  stream: string;
  owner?: string;
  priority: Priority;
  partitions?: number;
  source?: { kafka: { topic: string } };
  sinks: Record<string, SinkSpec>;
}

export interface SinkSpec {
  type: string;
  where?: string;
}

export interface Audit {
  accepted: number;
  duplicates: number;
  missing: number;
  sinks: Record<string, SinkAudit>;
}

export interface SinkAudit {
  delivered: number;
  dead_lettered: number;
  filtered: number;
  pending: number;
  lost: number;
  quarantined?: number;
  /** Of `quarantined`. */
  quarantine_discarded?: number;
  released?: number;
  /** Of `dead_lettered`. */
  discarded?: number;
  expired?: number;
  erased?: number;
  inherited?: number;
  verified?: number;
  counted_only?: number;
  damage?: string[];
  paused?: boolean;
  error?: string;
}

export interface Traffic {
  step_ms: number;
  points: TrafficPoint[];
}

export interface TrafficPoint {
  start_ms: number;
  events: number | null;
  bytes: number | null;
  loss_percent: number | null;
  delay_ms: number | null;
  processing_ms: number | null;
  made_up: boolean;
}

export interface ProducerStatus {
  producer: string;
  host: string | null;
  events: number;
  missing: number;
  last_seen: Timestamp;
  silent: boolean;
}

export interface AgentStatus {
  stream: string;
  host: string;
  version: string;
  state: "ok" | "lagging" | "failing" | "silent";
  last_seen: Timestamp;
  files: number;
  unread_bytes: number;
  spooled: number;
  problems: string[];
}

export interface ColumnInfo {
  name: string;
  type: string;
  field: string | null;
  source: "declared" | "format" | "inferred" | "lancer";
}

export interface ColumnChange {
  at: Timestamp;
  column: string;
  from: string | null;
  to: string;
}

export interface DeadLetter {
  sink: string;
  received: Timestamp;
  producer: string;
  seq: number | bigint;
  reason: string;
  event: string;
}

export interface Replay {
  sink: string;
  replayed: number;
  remaining: number;
  error?: string;
}

export interface QuarantineReport {
  sink: string;
  events: number;
  waiting_for?: string;
}

export interface Erasure {
  matched: number;
  erased: boolean;
  unreached: string[];
}

// Specs

export interface Revision {
  stream_id: string;
  revision: number;
  at: Timestamp;
  by: string | null;
  /** The expanded spec. `baseOf` gives the text to edit or apply. */
  yaml: string;
  /** The YAML as it was written. A stream that extends a template always has one. */
  source: string | null;
  diff: string;
}

export interface TemplateSummary {
  template: string;
  match: string[];
}

export interface Suggestion {
  events: number;
  revision: number;
  yaml: string;
}

export interface Applied {
  kind: "stream" | "template" | "receiver";
  name: string;
  change: "created" | "changed" | "unchanged";
  is_rewritten?: boolean;
  diff: string;
  warnings: string[];
}

export interface Previewed {
  before: JsonObject | null;
  after: JsonObject | null;
  note?: string;
}

// Rules

export interface RuleSpec {
  check?: string;
  query?: string;
  warn?: string;
  where?: string;
  by?: string[];
  every?: string;
  during?: string;
  quarantine?: boolean;
  min_rows?: number;
  for?: number;
}

export interface RuleStatus {
  rule: string;
  /** A rule with no options is its check alone. */
  spec: RuleSpec | string;
  window: string | null;
  built_in: boolean;
  thresholds: number[];
  warn_thresholds: number[];
  verdict: Verdict;
  results: RuleResult[];
}

export interface RuleResult {
  rule: string;
  window_start: Timestamp | null;
  group: JsonObject;
  value: number | bigint | null;
  verdict: Verdict;
  rows: number;
  note?: string;
  causes?: Cause[];
  samples?: JsonObject[];
  expected?: Expected;
  off_hours?: boolean;
}

export interface Expected {
  actual: number;
  low: number;
  high: number;
}

/** One window's failure. */
export interface Evidence extends RuleResult {
  check?: string | null;
  sql?: string | null;
  where?: string | null;
}

export interface Cause {
  field: string;
  value: Json;
  percent: number;
  others_percent: number;
}

export interface RuleHistory {
  starts_ms: number[];
  lines: RuleLine[];
  thresholds: (number[] | null)[];
  warn_thresholds: (number[] | null)[];
  more_groups: number;
  failures: RuleResult[];
  searched_from_ms?: number | null;
}

export interface RuleLine {
  group: JsonObject;
  values: (number | null)[];
  verdicts: Verdict[];
  expected?: (Expected | null)[];
}

export interface Backtest {
  results: RuleResult[];
  warnings: string[];
}

// Alerts

export interface Alert extends RuleResult {
  stream: string;
  check: string;
  state: "pending" | "firing" | "resolved" | "gone";
  since: Timestamp;
  silenced_until: Timestamp | null;
}

export interface AlertChange extends Alert {
  at: Timestamp;
}

export interface Silence {
  rule: string | null;
  group: Record<string, string>;
  until: Timestamp;
  comment: string | null;
}

export interface StreamSilence extends Silence {
  stream: string;
}

export interface NewSilence extends Omit<Silence, "until"> {
  for: string;
  /** Fails with 409 if a silence of the same rule and group is in force. */
  if_absent?: boolean;
}

export interface ReceiverStatus {
  receiver: string;
  waiting: number;
  dropped: number;
  error: string | null;
}

// The cluster

export interface Status {
  nodes: NodeStatus[];
  streams: Placement[];
  missing_roles: string[];
  influx?: BackendStatus[];
  warnings: string[];
}

export interface BackendStatus {
  backend: string;
  state: "up" | "catching_up" | "down";
  points_per_s: number | null;
  queries_per_s: number | null;
  series: number | null;
  memory_bytes: number | null;
  backlog: number;
  backlog_s: number;
  refused: number;
}

export interface NodeStatus {
  node: string;
  roles: string[];
  version: string;
  state: "up" | "gone";
  degradation: "none" | "p2_sampled" | "p2_paused" | "p1_sampled" | "p1_paused";
  busy_percent: number;
  lag_s: number;
}

export interface Placement {
  stream: string;
  priority: Priority;
  tier: "small" | "medium" | "large";
  rate: number | null;
  reserved: number;
  collectors: string[];
  workers: string[];
  sink_lag: number | null;
  rule_lag: number | null;
  checking: "exact" | "sampled" | "paused" | null;
  paused?: string[];
}

// Reports

export interface Report {
  day: string;
  streams: StreamReport[];
}

export interface StreamReport {
  stream: string;
  owner: string | null;
  deleted?: boolean;
  complete: boolean;
  events: Figure;
  bytes: Figure;
  lost: Figure;
  loss_percent: number | null;
  dead_lettered: Figure;
  failed_windows: Figure;
  verdicts: Verdicts;
  failed_rules: Record<string, number>;
}

export interface Figure {
  value: number;
  day_over_day: number | null;
  week_over_week: number | null;
  month_over_month: number | null;
}
