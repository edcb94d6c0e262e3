// Edits that have not been applied. They survive other pages and reloads, and closing the tab asks first.

import { refusal } from "../api/http";
import type { Caller, Revision } from "../api/types";
import { forTab } from "./storage";
import { Store, useStore } from "./store";

/** What a draft was begun from. A change of comments alone makes no new revision, so the text is kept too. */
export interface Base extends Pick<Revision, "stream_id" | "revision"> {
  text: string;
}

export interface Draft {
  yaml: string;
  /** The newest state of the stream that its author knows of. */
  base: Base;
  /** The text that was last sent to be applied, and whether the server is known to have taken it. */
  sent?: { yaml: string; isTaken: boolean };
}

/** Its text is the stream's own YAML. Applying an expanded spec would pin the template's values. */
export const baseOf = ({ stream_id, revision, source, yaml }: Revision): Base => ({
  stream_id,
  revision,
  text: source ?? yaml,
});

const KEY = "drafts";
const AUTHOR_KEY = "drafts-author";
const drafts = new Store(new Map(JSON.parse(forTab.read(KEY) ?? "[]") as [string, Draft][]));
/** The person whose drafts these are. Null for a typed token, whose name may be given to somebody else. */
const author = new Store(forTab.read(AUTHOR_KEY));

drafts.watch((all) => forTab.write(KEY, JSON.stringify([...all])));
author.watch((name) => forTab.write(AUTHOR_KEY, name));

addEventListener("beforeunload", (event) => {
  // Signing in again leaves for the provider's page, and comes back to this tab.
  if (hasDrafts() && !refusal.get()) event.preventDefault();
});

export function useDraft(stream: string): Draft | undefined {
  return useStore(drafts).get(stream);
}

export function setDraft(stream: string, draft: Draft | null): void {
  const all = new Map(drafts.get());
  if (draft) all.set(stream, draft);
  else all.delete(stream);
  drafts.set(all);
}

/** Changes a part of a draft, unless it has been discarded. */
export function amendDraft(stream: string, part: Partial<Draft>): void {
  const draft = drafts.get().get(stream);
  if (draft) setDraft(stream, { ...draft, ...part });
}

export const hasDrafts = (): boolean => drafts.get().size > 0;
export const discardDrafts = (): void => drafts.set(new Map());

export const isAuthorKnown = (): boolean => author.get() !== null;

/** Gives the tab's drafts to whoever has been let in, and discards any that are somebody else's. */
export function claimDrafts({ name, is_session }: Caller): void {
  const person = is_session ? name : null;
  if (person !== author.get()) discardDrafts();
  author.set(person);
}
