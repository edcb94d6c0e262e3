// An event that a search has found, and what the page reads from it.

import { Decimal, type Json, type JsonObject, plain } from "../../api/json";

export interface Hit {
  key: string;
  stream: string;
  /** How many events it comes after the one that was searched for. */
  distance: number;
  timeMs: number;
  event: JsonObject;
  /** The event's values by their dotted names. */
  fields: Map<string, Json>;
}

const MESSAGE_FIELDS = ["message", "msg", "body", "log", "text"];

/** The names of ids, the widest first: a trace holds many requests. */
const ID_NAMES = [
  /trace[._-]?id$|(^|[._])trace(parent)?$/i,
  /correlation[._-]?id$/i,
  /(request|(^|[._-])req)[._-]?id$/i,
];
const ID = /^(?![0-]+$)\S{1,200}$/;
const ID_IN_TEXT = /\b(?:trace|correlation|request|req)[._-]?id"?[=:] ?"?([\w-]{6,})/i;
const TRACEPARENT = /^[\da-f]{2}-([\da-f]{32})-[\da-f]{16}-[\da-f]{2}$/;

const isObject = (value: Json): value is JsonObject =>
  typeof value === "object" && value !== null && !Array.isArray(value) && !(value instanceof Decimal);

function flatten(object: JsonObject, prefix: string, fields: Map<string, Json>): Map<string, Json> {
  for (const [name, value] of Object.entries(object)) {
    if (isObject(value)) flatten(value, `${prefix}${name}.`, fields);
    else if (value !== null) fields.set(prefix + name, value);
  }
  return fields;
}

export function hitOf(row: Json[]): Hit {
  const [stream, distance, event] = row as [string, number, JsonObject];
  const fields = flatten(event, "", new Map());
  const [time = "", ...origin] = ["_time", "_producer", "_seq"].map((name) => textOf({ fields }, name));
  return {
    key: [stream, time, ...origin].join(" "),
    stream,
    distance,
    timeMs: Date.parse(time),
    event,
    fields,
  };
}

/** A field's value as text, which is empty if the event has none. */
export const textOf = ({ fields }: Pick<Hit, "fields">, name: string): string =>
  plain(fields.get(name) ?? "");

/** The first of some names that the event has a field of, in any letter case. */
export function fieldAmong({ fields }: Hit, names: string[]): string | undefined {
  const own = [...fields.keys()];
  return names.map((name) => own.find((field) => field.toLowerCase() === name)).find(Boolean);
}

export const messageField = (hit: Hit): string | undefined => fieldAmong(hit, MESSAGE_FIELDS);

/** The id of the trace or request that the event is part of, from a field or else from its message. */
export function traceId(hit: Hit): string | undefined {
  const names = [...hit.fields.keys()];
  const values = ID_NAMES.flatMap((idName) => names.filter((name) => idName.test(name)));
  const id = values.map((name) => textOf(hit, name)).find((value) => ID.test(value));
  if (id) return TRACEPARENT.exec(id)?.[1] ?? id;
  return ID_IN_TEXT.exec(textOf(hit, messageField(hit) ?? ""))?.[1];
}
