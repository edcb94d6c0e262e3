import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { Failure } from "../api/failure";
import { refusal, requestJson } from "../api/http";
import { has } from "../api/permits";
import { routes } from "../api/routes";
import { keepToken } from "../api/token";
import type { Caller } from "../api/types";
import { useAction } from "../state/action";
import { hasDrafts } from "../state/drafts";
import { ONCE, useLive } from "../state/live";
import { useTitle } from "../state/location";
import { useStore } from "../state/store";
import { Button } from "../ui/Button";
import { Checkbox, Field, Form } from "../ui/Form";
import { FailureNotice, Notice, Waiting } from "../ui/States";
import { arrival, goToProvider } from "./provider";

export function SignIn(): VNode {
  useTitle("Sign in");
  const options = useLive(routes.login(), ONCE);
  const provider = options.data?.provider;
  const [typed, setTyped] = useState("");
  const [isKept, setKept] = useState(false);
  const reason = useStore(refusal)?.reason;

  const signIn = useAction(async () => {
    const candidate = typed.trim();
    if (!/^[ -~]+$/.test(candidate))
      throw new Failure("That is not a token. Check that it was copied whole.");
    const caller = await requestJson<Caller>(routes.caller(), { candidate });
    if (!has(caller, "read"))
      throw new Failure("That token can only send events. Use one with the read, edit or admin scope.");
    keepToken(candidate, isKept);
    refusal.set(null);
  });

  if (options.data === undefined && !options.failure) return <Waiting />;
  const keep = (
    <Checkbox isChecked={isKept} onChange={setKept}>
      Stay signed in on this browser
    </Checkbox>
  );
  return (
    <main class="sign-in">
      <Form onSubmit={signIn.run}>
        <img src="/assets/icon.svg" alt="" width={36} height={36} />
        <h1>Sign in to Lancer</h1>
        {reason && !signIn.failure && (
          <Notice tone="warn">
            You have been signed out: {reason}.
            {hasDrafts() && " This tab keeps your unapplied edits, unless somebody else signs in."}
          </Notice>
        )}
        {provider && <CompanySignIn provider={provider} isKept={isKept} />}
        <Field label="Token">
          <input
            type="password"
            autoComplete="current-password"
            autoFocus={!provider}
            required
            value={typed}
            onInput={(event) => setTyped(event.currentTarget.value)}
          />
        </Field>
        {!provider && keep}
        <FailureNotice failure={signIn.failure} />
        <Button kind={provider ? undefined : "primary"} isBusy={signIn.isRunning}>
          Sign in
        </Button>
        {provider ? (
          <footer>{keep}</footer>
        ) : (
          <p class="muted">
            An admin can make you one with <code>lancer token create NAME --scope read</code>.
          </p>
        )}
      </Form>
    </main>
  );
}

function CompanySignIn({ provider, isKept }: { provider: string; isKept: boolean }): VNode {
  const going = useAction(() => goToProvider(isKept));
  const { failure } = useStore(arrival);
  return (
    <>
      <FailureNotice failure={going.failure ?? failure} />
      <Button kind="primary" onClick={going.run} isBusy={going.isRunning}>
        Sign in with {provider}
      </Button>
      <p class="or muted">or</p>
    </>
  );
}
