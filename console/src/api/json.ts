// JSON whose 64-bit integers and long decimals stay exact.

/** A number as it was written, where a `number` would lose digits or trailing zeros. */
export class Decimal {
  readonly digits: string;

  constructor(digits: string) {
    this.digits = digits;
  }

  toString(): string {
    return this.digits;
  }
}

export type Json = null | boolean | number | bigint | Decimal | string | Json[] | JsonObject;

export interface JsonObject {
  [key: string]: Json;
}

const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g;

/** Carries a long number through `JSON.parse` as a string. It is random so that no event's text has it. */
const MARK = `${crypto.getRandomValues(new Uint32Array(4)).join("")}:`;

const INTEGER = /^-?\d+$/;
const LONG = /[\d.]{16}/;
/** A trailing zero, or so many leading ones that a `number` is printed with an exponent. */
const SCALED = /\.\d*0[,\]}]|\.0{6}/;

/**
 * As `JSON.parse`, but an integer that a `number` would round is a `bigint`. With `keepsDecimals`, for values
 * that are shown and never computed with, any other number that would be printed differently is a `Decimal`.
 */
export function parse(text: string, { keepsDecimals = false } = {}): unknown {
  if (!LONG.test(text) && !(keepsDecimals && SCALED.test(text))) return JSON.parse(text);
  const wouldRound = (token: string): boolean =>
    INTEGER.test(token)
      ? !Number.isSafeInteger(Number(token))
      : keepsDecimals && !token.startsWith('"') && String(Number(token)) !== token;
  const marked = text.replace(STRING_OR_NUMBER, (token) => (wouldRound(token) ? `"${MARK}${token}"` : token));
  return JSON.parse(marked, (_, value: unknown) => {
    if (typeof value !== "string" || !value.startsWith(MARK)) return value;
    const digits = value.slice(MARK.length);
    return INTEGER.test(digits) ? BigInt(digits) : new Decimal(digits);
  });
}

export function stringify(value: Json, indent?: number): string {
  const mark = (_: string, part: unknown): unknown =>
    typeof part === "bigint" || part instanceof Decimal ? MARK + String(part) : part;
  return JSON.stringify(value, mark, indent).replace(new RegExp(`"${MARK}([^"]+)"`, "g"), "$1");
}

/** A value as people write it: a string without its quotes, and anything else as JSON. */
export function plain(value: Json): string {
  if (typeof value === "string") return value;
  return typeof value === "object" && value !== null ? stringify(value) : String(value);
}

export const isObject = (value: Json): value is JsonObject =>
  typeof value === "object" && value !== null && !Array.isArray(value) && !(value instanceof Decimal);

/** An object's values by their dotted paths. An object at a path for which `isLeaf` holds is not opened. */
export function leaves(
  object: JsonObject,
  isLeaf: (path: string) => boolean = () => false,
  prefix = "",
): [string, Json][] {
  return Object.entries(object).flatMap(([key, value]): [string, Json][] => {
    const path = prefix + key;
    const isOpened = isObject(value) && Object.keys(value).length > 0 && !isLeaf(path);
    return isOpened ? leaves(value, isLeaf, `${path}.`) : [[path, value]];
  });
}
