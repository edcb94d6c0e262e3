// Highlighting what was searched for.

import { createContext, type VNode } from "preact";
import { useContext } from "preact/hooks";
import { read } from "../../text/search";

/** For a field's name, the pattern of what to highlight in its value. */
type Marker = (field: string) => RegExp | undefined;

export const MarkerContext = createContext<Marker>(() => undefined);

const MAX_MARKS = 200;

/** A letter or digit that goes on a word. Each Chinese or Japanese character is a word of its own. */
const IN_WORD = String.raw`(?![\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}])[\p{L}\p{N}]`;
const EDGE = `(?:(?<!${IN_WORD})|(?!${IN_WORD}))`;

function source(phrase: string, isPrefix: boolean): string {
  const words = phrase
    .trim()
    .replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")
    .split(/\s+/);
  return EDGE + words.join(String.raw`\s+`) + (isPrefix ? "" : EDGE);
}

export function markerFor(query: string): Marker {
  const terms = read(query).terms.filter(
    ({ value, sign = ":", isNegated }) => value.trim() && !isNegated && [":", "="].includes(sign),
  );
  const patterns = new Map<string, RegExp | undefined>();
  return (name) => {
    if (!patterns.has(name)) {
      // In a stream without the field, the server looks for the whole term as text.
      const sources = terms.map(({ field, sign, value, isPrefix }) =>
        source(!field || field.toLowerCase() === name.toLowerCase() ? value : field + sign + value, isPrefix),
      );
      sources.sort((a, b) => b.length - a.length);
      patterns.set(name, sources.length > 0 ? new RegExp(`(${sources.join("|")})`, "iu") : undefined);
    }
    return patterns.get(name);
  };
}

export function Marked({ field, text }: { field: string; text: string }): VNode {
  const pattern = useContext(MarkerContext)(field);
  const parts = pattern ? text.split(pattern, 2 * MAX_MARKS) : [];
  return (
    <>
      {parts.map((part, at) => (at % 2 ? <mark key={at}>{part}</mark> : part))}
      {text.slice(parts.join("").length)}
    </>
  );
}
