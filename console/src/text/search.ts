// Reading and writing the search language. The server's parser is the judge of what is valid.

import { Decimal, type Json } from "../api/json";

const NAME = String.raw`[\p{L}_@][\p{L}\p{N}_.@-]*`;
const IS_NAME = new RegExp(`^${NAME}$`, "u");

/** A bracket, a dash, or a term: perhaps a field and its sign, and then a phrase or a word. */
const TOKEN = new RegExp(
  String.raw`[()]|-(?=\S)|(?:or|and|not)(?=[\s(]|$)|(?:(${NAME})((?::|\s*)(?:[!<>]?=|[<>])\s*|:(?!//))(?=[^\s)]))?` +
    String.raw`(?:"((?:\\.|[^"\\])*)"(\*?)|((?:\([^\s()]*\)|[^\s)])+))`,
  "gisu",
);

/** A whole search has at most 16 KiB and 200 terms. */
const MAX_VALUE_LENGTH = 2_000;
const MAX_PATTERN_PHRASES = 20;

export interface Term {
  /** As it was written, with the dash or `not` before it, and where that starts. */
  source: string;
  at: number;
  field?: string;
  /** What is between the field and the value, such as `:` or `>=`. */
  sign?: string;
  value: string;
  isPrefix: boolean;
  isNegated: boolean;
  isInBrackets: boolean;
}

/** A search's terms, and whether it has an `or` outside all brackets. */
export function read(query: string): { terms: Term[]; hasOr: boolean } {
  const terms: Term[] = [];
  // Whether each open bracket is negated.
  const brackets: boolean[] = [];
  let [hasOr, isNegated] = [false, false];
  let negationAt: number | undefined;
  for (const { 0: token, 1: field, 2: sign, 3: phrase, 4: star, 5: word, index } of query.matchAll(TOKEN)) {
    if (/^(-|not)$/i.test(token)) {
      isNegated = !isNegated;
      negationAt ??= index;
      continue;
    }
    if (brackets.at(-1)) isNegated = !isNegated;
    if (token === "(") brackets.push(isNegated);
    else if (token === ")") brackets.pop();
    else if (/^or$/i.test(token)) hasOr ||= brackets.length === 0;
    else if (!/^and$/i.test(token)) {
      const at = negationAt ?? index;
      terms.push({
        source: query.slice(at, index + token.length),
        at,
        field,
        sign: sign?.trim(),
        value: phrase?.replace(/\\(["\\])/g, "$1") ?? word?.replace(/\*$/, "") ?? "",
        isPrefix: star === "*" || Boolean(word?.endsWith("*")),
        isNegated,
        isInBrackets: brackets.length > 0,
      });
    }
    [isNegated, negationAt] = [false, undefined];
  }
  return { terms, hasOr };
}

export const quote = (text: string): string => `"${text.replace(/["\\]/g, "\\$&")}"`;

export const isFieldName = (name: string): boolean => IS_NAME.test(name);

/** The term for events whose field has exactly this value, if the language can say that. */
export function fieldTerm(field: string, value: Json): string | undefined {
  if (!isFieldName(field)) return undefined;
  if (value === null) return `-${field}:*`;
  if (typeof value === "string")
    return value.length > MAX_VALUE_LENGTH ? undefined : `${field}=${quote(value)}`;
  return typeof value !== "object" || value instanceof Decimal ? `${field}=${String(value)}` : undefined;
}

export const negate = (term: string): string => (term.startsWith("-") ? term.slice(1) : `-${term}`);

/** Narrows a search by a term. The term is not repeated, and takes the place of its opposite. */
export function withTerm(query: string, term: string): string {
  const { terms, hasOr } = read(query);
  if (hasOr) return `(${query.trim()}) ${term}`;
  const old = terms.find(
    ({ source, isInBrackets }) => !isInBrackets && [term, negate(term)].includes(source),
  );
  if (old) return query.slice(0, old.at) + term + query.slice(old.at + old.source.length);
  return `${query.trim()} ${term}`.trim();
}

/** A phrase for each run of a pattern's fixed words. A pattern spells any run of dots as three. */
export function patternTerms(pattern: string, field: string): string[] {
  const runs = pattern.split(/<\*>|\.\.\./).map((run) => /[\p{L}\p{N}](.*[\p{L}\p{N}])?/u.exec(run)?.[0]);
  const phrases = [...new Set(runs)].filter((run) => run !== undefined).slice(0, MAX_PATTERN_PHRASES);
  return phrases.map((phrase) => (isFieldName(field) ? `${field}:${quote(phrase)}` : quote(phrase)));
}
