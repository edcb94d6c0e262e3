import type { VNode } from "preact";
import { useLayoutEffect } from "preact/hooks";
import { refusal } from "../api/http";
import { has } from "../api/permits";
import { routes } from "../api/routes";
import { token } from "../api/token";
import { claimDrafts } from "../state/drafts";
import { SELDOM_MS, useLive } from "../state/live";
import { useStore } from "../state/store";
import { Loaded, Waiting } from "../ui/States";
import { arrival } from "./provider";
import { Shell } from "./Shell";
import { SignIn } from "./SignIn";

export function App(): VNode {
  const secret = useStore(token);
  const isRefused = useStore(refusal) !== null;
  if (useStore(arrival).isRunning) return <Waiting>Signing you in…</Waiting>;
  // Nothing that one token was shown is kept for the next.
  return isRefused ? <SignIn /> : <Gate key={secret} />;
}

function Gate(): VNode {
  const live = useLive(routes.caller(), SELDOM_MS);
  const caller = live.data;
  useLayoutEffect(() => {
    if (!caller) return;
    claimDrafts(caller);
    // A sign-in that failed is no news to somebody who has been let in anyway.
    arrival.set({});
  }, [caller]);
  if (!caller) return <Loaded live={live}>{() => null}</Loaded>;
  return has(caller, "read") ? <Shell caller={caller} /> : <SignIn />;
}
