// The ways in which a token leaves a tab. Each takes the tab's drafts, SQL and search with it.

import { isRefused } from "../api/http";
import { announceSignOut, dropToken, isSignedOutElsewhere, token } from "../api/token";
import { discardSearch } from "../pages/explore/view";
import { discardSql } from "../pages/sql/SqlPage";
import { discardDrafts, hasDrafts } from "../state/drafts";
import { Store } from "../state/store";

/** Whether the last token left because the server refused it. */
export const wasRevoked = new Store(false);

function leave({ isRevoked }: { isRevoked: boolean }): void {
  discardDrafts();
  discardSql();
  discardSearch();
  dropToken();
  wasRevoked.set(isRevoked);
  isRefused.set(true);
}

export function signOut(): void {
  if (hasDrafts() && !confirm("Sign out, and discard the edits that you have not applied?")) return;
  announceSignOut();
  leave({ isRevoked: false });
}

/** Leaves when the token is refused, or when another tab signs out. */
export function watchToken(): void {
  function followOtherTabs(): void {
    if (isSignedOutElsewhere()) leave({ isRevoked: false });
  }
  followOtherTabs();
  addEventListener("storage", followOtherTabs);
  addEventListener("pageshow", followOtherTabs);
  isRefused.watch((isRefused) => isRefused && token.get() !== null && leave({ isRevoked: true }));
}
