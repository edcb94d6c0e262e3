// The ways in which a token leaves a tab. Each takes the tab's SQL and search with it, and most take its drafts.

import { endSignIn } from "../api/commands";
import { refusal } from "../api/http";
import { announceSignOut, dropToken, isSignedOutElsewhere, token } from "../api/token";
import { discardSearch } from "../pages/explore/view";
import { discardSql } from "../pages/sql/SqlPage";
import { discardDrafts, hasDrafts, isAuthorKnown } from "../state/drafts";

function leave({ keepsDrafts }: { keepsDrafts: boolean }): void {
  if (!keepsDrafts) discardDrafts();
  discardSql();
  discardSearch();
  dropToken();
}

/** Each tab may have a sign-in of its own, so each ends its own. */
function signOutOfTab(): void {
  const secret = token.get();
  // If the server cannot be told, the token is still forgotten here, and it expires by itself.
  if (secret !== null) endSignIn(secret).catch(() => undefined);
  leave({ keepsDrafts: false });
  refusal.set({});
}

export function signOut(): void {
  if (hasDrafts() && !confirm("Sign out, and discard the edits that you have not applied?")) return;
  announceSignOut();
  signOutOfTab();
}

/** Leaves when the token is refused, or when another tab signs out. */
export function watchToken(): void {
  function followOtherTabs(): void {
    if (isSignedOutElsewhere()) signOutOfTab();
  }
  followOtherTabs();
  addEventListener("storage", followOtherTabs);
  addEventListener("pageshow", followOtherTabs);
  refusal.watch((refused) => {
    followOtherTabs();
    // A sign-in may expire in the middle of an edit, so the drafts wait for the same person to come back.
    if (refused && token.get() !== null) leave({ keepsDrafts: isAuthorKnown() });
  });
}
