// Company sign-in: the trip to the OpenID Connect provider's page, and back to `/login`.

import { endSignIn, finishSignIn, startSignIn } from "../api/commands";
import { Failure } from "../api/failure";
import { refusal } from "../api/http";
import { has } from "../api/permits";
import { keepToken } from "../api/token";
import type { SignInAttempt } from "../api/types";
import { navigate } from "../state/location";
import { forTab } from "../state/storage";
import { Store } from "../state/store";

const KEY = "sign-in";

interface Attempt extends Omit<SignInAttempt, "url"> {
  /** The path that the person wanted. */
  page: string;
  outlivesTab: boolean;
}

/** What has come of a return from the provider. */
export const arrival = new Store<{ isRunning?: boolean; failure?: Failure }>({});

export async function goToProvider(outlivesTab: boolean): Promise<void> {
  arrival.set({});
  const { url, ...secrets } = await startSignIn();
  const page = location.pathname + location.search + location.hash;
  forTab.write(KEY, JSON.stringify({ ...secrets, page, outlivesTab } satisfies Attempt));
  if (forTab.read(KEY) === null)
    throw new Failure("This needs the browser's session storage. Allow it for this site, or use a token.");
  location.assign(url);
}

/** Finishes a sign-in, if this page is the provider's answer. */
export function returnFromProvider(): void {
  if (!/^\/login(\/|$)/.test(location.pathname)) return;
  const answer = new URLSearchParams(location.search);
  const attempt = JSON.parse(forTab.read(KEY) ?? "null") as Attempt | null;
  forTab.write(KEY, null);
  // The code leaves the address bar and the tab's history, whatever comes of it.
  navigate(ownUrl(attempt?.page ?? "/"), { replace: true });
  if (answer.size === 0) return;
  arrival.set({ isRunning: true });
  finish(answer, attempt).then(
    () => arrival.set({}),
    (cause) => arrival.set({ failure: Failure.from(cause) }),
  );
}

async function finish(answer: URLSearchParams, attempt: Attempt | null): Promise<void> {
  // This comes first, so that a link can neither sign somebody in nor put its own words on the page.
  if (!attempt || answer.get("state") !== attempt.state)
    throw new Failure("That sign-in was not started in this tab, or has been used. Sign in again.");
  const code = answer.get("code");
  if (answer.has("error") || !code) {
    const reason = [answer.get("error"), answer.get("error_description")].filter(Boolean).join(": ");
    throw new Failure(`The provider did not sign you in. ${reason || "Its answer has no code."}`);
  }
  const person = await finishSignIn(code, attempt.nonce, attempt.verifier);
  if (!has(person, "read")) {
    await endSignIn(person.token);
    throw new Failure("Your groups can only send events. Ask an admin for the read scope.");
  }
  keepToken(person.token, attempt.outlivesTab);
  refusal.set(null);
}

/** A path that starts with `//` names another origin. */
function ownUrl(path: string): string {
  const isOwn =
    URL.canParse(path, location.origin) && new URL(path, location.origin).origin === location.origin;
  return isOwn ? path : "/";
}
