// The token that is signed in. Each tab has its own copy, so a tab's drafts never pass to another token unnoticed.

import { Store } from "../state/store";
import { forBrowser, forTab } from "../state/storage";

const KEY = "token";
/** Changes at each sign-out. A tab that has an older value was signed out, perhaps while it slept. */
const SIGN_OUT = "sign-out";

export const token = new Store<string | null>(forTab.read(KEY));

if (token.get() === null) holdToken(forBrowser.read(KEY));

function holdToken(secret: string | null): void {
  forTab.write(KEY, secret);
  forTab.write(SIGN_OUT, forBrowser.read(SIGN_OUT));
  token.set(secret);
}

export function keepToken(secret: string, outlivesTab: boolean): void {
  forBrowser.write(KEY, outlivesTab ? secret : null);
  holdToken(secret);
}

/** Forgets this tab's token. */
export function dropToken(): void {
  if (forBrowser.read(KEY) === token.get()) forBrowser.write(KEY, null);
  holdToken(null);
}

export function announceSignOut(): void {
  forBrowser.write(KEY, null);
  forBrowser.write(SIGN_OUT, crypto.getRandomValues(new Uint32Array(2)).join(""));
}

export const isSignedOutElsewhere = (): boolean =>
  token.get() !== null && forTab.read(SIGN_OUT) !== forBrowser.read(SIGN_OUT);
