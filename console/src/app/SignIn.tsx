import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { Failure } from "../api/failure";
import { isRefused, requestJson } from "../api/http";
import { routes } from "../api/routes";
import { keepToken } from "../api/token";
import type { Caller } from "../api/types";
import { useAction } from "../state/action";
import { useTitle } from "../state/location";
import { mayRead } from "../state/session";
import { useStore } from "../state/store";
import { Button } from "../ui/Button";
import { Checkbox, Field, Form } from "../ui/Form";
import { FailureNotice, Notice } from "../ui/States";
import { wasRevoked } from "./leaving";

export function SignIn(): VNode {
  useTitle("Sign in");
  const [typed, setTyped] = useState("");
  const [isKept, setKept] = useState(false);
  const isRevoked = useStore(wasRevoked);

  const signIn = useAction(async () => {
    const candidate = typed.trim();
    if (!/^[ -~]+$/.test(candidate))
      throw new Failure("That is not a token. Check that it was copied whole.");
    const caller = await requestJson<Caller>(routes.caller(), { candidate });
    if (!mayRead(caller))
      throw new Failure("That token can only send events. Use one with the read or admin scope.");
    keepToken(candidate, isKept);
    isRefused.set(false);
  });

  return (
    <main class="sign-in">
      <Form onSubmit={signIn.run}>
        <img src="/assets/icon.svg" alt="" width={36} height={36} />
        <h1>Sign in to Lancer</h1>
        {isRevoked && !signIn.failure && <Notice tone="warn">Your token is no longer accepted.</Notice>}
        <Field label="Token">
          <input
            type="password"
            autoComplete="current-password"
            autoFocus
            required
            value={typed}
            onInput={(event) => setTyped(event.currentTarget.value)}
          />
        </Field>
        <Checkbox isChecked={isKept} onChange={setKept}>
          Stay signed in on this browser
        </Checkbox>
        <FailureNotice failure={signIn.failure} />
        <Button kind="primary" isBusy={signIn.isRunning}>
          Sign in
        </Button>
        <p class="muted">
          An admin can make you one with <code>lancer token create NAME --scope read</code>.
        </p>
      </Form>
    </main>
  );
}
