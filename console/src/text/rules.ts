// Rules and their results, in words.

import { type JsonObject, parse, plain } from "../api/json";
import type { RuleResult, RuleSpec, RuleStatus, Verdict } from "../api/types";
import { decimal, duration } from "./numbers";

export const WORST_FIRST: Verdict[] = ["error", "fail", "warn", "pass", "no_data"];

export const isFailing = (verdict: Verdict): boolean => verdict === "fail" || verdict === "error";

export const specOf = ({ spec }: RuleStatus): RuleSpec => (typeof spec === "string" ? { check: spec } : spec);

/** Such as `platform=ios`, and empty for a rule that has no `by`. */
export const describeGroup = (group: JsonObject): string =>
  Object.entries(group)
    .map(([key, value]) => `${key}=${plain(value)}`)
    .join(" ");

/** The built-in rule that holds the learned checks. */
export const LEARNED = "lancer.learned";

/** What a result or an alert is about. */
export interface Subject {
  rule: string | null;
  group: JsonObject;
}

/** The name of an incident of the learned checks, such as `nulls in user_id`. */
export const incidentOf = ({ rule, group: { change } }: Subject): string | undefined =>
  rule === LEARNED && typeof change === "string" ? change : undefined;

/** Its incident, or else its group. */
export const describeSubject = (subject: Subject): string =>
  incidentOf(subject) ?? describeGroup(subject.group);

/** An incident's note is several sentences. */
export function sentencesOf(result: RuleResult): string[] {
  if (!result.note) return [];
  return incidentOf(result) ? result.note.split("; ") : [result.note];
}

/** The group in a URL, unless that is not a JSON object. */
export function parseGroup(text: string): JsonObject | undefined {
  try {
    return text.trimStart().startsWith("{") ? (parse(text) as JsonObject) : undefined;
  } catch {
    return undefined;
  }
}

export type ValueFormat = (value: number | bigint) => string;

/** Shows a rule's values in the unit that its thresholds are written in. */
export function valueFormat({ check = "", warn = "" }: RuleSpec): ValueFormat {
  const endsWith = (unit: RegExp): boolean => unit.test(check.trim()) || unit.test(warn.trim());
  if (endsWith(/%$/)) return (value) => `${decimal(value)}%`;
  if (endsWith(/\d(ms|s|m|h|d)$/)) return (seconds) => duration(Number(seconds) * 1000);
  return decimal;
}
