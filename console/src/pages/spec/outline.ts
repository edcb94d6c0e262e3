// The little that the console needs to read from a draft. The server is the judge of what it means.

import { yamlLanguage } from "@codemirror/lang-yaml";
import type { RuleSpec } from "../../api/types";

/** Every mapping of a text, with each value as it is written there, less its quotes or its block header. */
function mappings(yaml: string): Record<string, string>[] {
  const found: Record<string, string>[] = [];
  const textOf = (part?: { from: number; to: number } | null): string =>
    yaml
      .slice(part?.from ?? 0, part?.to ?? 0)
      .replace(/^[|>][+-]?\n/, "")
      .trim()
      .replace(/^(["'])(.*)\1$/s, "$2");
  yamlLanguage.parser.parse(yaml).iterate({
    enter({ name, node }) {
      if (name !== "BlockMapping" && name !== "FlowMapping") return;
      const pairs = node
        .getChildren("Pair")
        .map((pair) => [textOf(pair.firstChild), textOf(pair.lastChild)] as const);
      found.push(Object.fromEntries(pairs));
    },
  });
  return found;
}

/** The template that a stream's YAML extends. */
export const templateOf = (yaml: string): string | undefined =>
  mappings(yaml).find((keys) => "stream" in keys)?.extends;

export const hasTransform = (yaml: string): boolean =>
  mappings(yaml).some((keys) => "stream" in keys && "transform" in keys);

/** The checks of the first rule in the texts that results call `rule`. A rule with no name is called by its check. */
export function checksOf(texts: string[], rule: string): Pick<RuleSpec, "check" | "warn"> {
  const { check = rule, warn } =
    texts.flatMap(mappings).find(({ name, check }) => check && (name ?? check) === rule) ?? {};
  return { check, warn };
}
