import type { ComponentChildren, VNode } from "preact";
import { useState } from "preact/hooks";
import { apply } from "../../api/commands";
import { requestJson } from "../../api/http";
import { addablePatterns } from "../../api/permits";
import { routes } from "../../api/routes";
import type { TemplateSummary } from "../../api/types";
import { useAction } from "../../state/action";
import { useLive } from "../../state/live";
import { navigate, useParam, withParams } from "../../state/location";
import { useMayAddStreams, useSession } from "../../state/session";
import { useTail } from "../../state/tail";
import { fits } from "../../text/patterns";
import { streamUrl } from "../../text/url";
import { Button, EditorButton } from "../../ui/Button";
import { EventList } from "../../ui/EventList";
import { Form } from "../../ui/Form";
import { Icon } from "../../ui/Icon";
import { Page } from "../../ui/Page";
import { FailureNotice, Notice, Waiting } from "../../ui/States";
import { Malformed } from "./Malformed";
import { Send } from "./Send";
import { Suggested } from "./Suggested";

const NAME = /^[A-Za-z0-9][\w.-]{0,127}$/;
const WATCH_MS = 1_500;
const SHOWN_EVENTS = 5;
const LONGEST_LOOK_BACK_S = 86_400;

export function NewStreamPage(): VNode {
  const mayAdd = useMayAddStreams();
  const [named] = useParam("stream");
  // The name goes into commands that people paste, so a link must not be able to put anything else there.
  const stream = NAME.test(named) ? named : "";
  return (
    <Page title="Add a stream" summary="Its first event creates it, and its columns are inferred">
      {!mayAdd && (
        <Notice tone="quiet">You can only read. A new stream needs the ingest or edit scope.</Notice>
      )}
      <Steps key={stream} stream={stream} />
    </Page>
  );
}

function Steps({ stream }: { stream: string }): VNode {
  const streams = useLive(routes.overview(), stream ? WATCH_MS : undefined);
  const overview = streams.data?.find((one) => one.stream === stream);

  // Once events have come, the list stands still: this page shows the first ones.
  const [hasEvents, setHasEvents] = useState(false);
  const { events, failure } = useTail(
    stream,
    { rate: overview?.rate ?? 0, longestS: LONGEST_LOOK_BACK_S },
    overview !== undefined && !hasEvents,
  );
  if (events.length > 0 && !hasEvents) setHasEvents(true);

  return (
    <ol class="steps">
      <Step title="Name it" state={stream ? "done" : "open"}>
        <Name stream={stream} taken={streams.data?.map(({ stream }) => stream) ?? []} />
      </Step>
      <Step title="Send it events" state={hasEvents ? "done" : stream ? "open" : "later"}>
        <Send stream={stream} />
      </Step>
      <Step title="Watch them arrive" state={hasEvents ? "done" : stream ? "open" : "later"}>
        <FailureNotice failure={streams.failure ?? failure} />
        {hasEvents ? (
          <div class="card">
            <EventList events={events.slice(0, SHOWN_EVENTS)} />
          </div>
        ) : (
          <Waiting>Waiting for the first event…</Waiting>
        )}
        {overview && !hasEvents && <Malformed stream={stream} />}
        {hasEvents && <a href={streamUrl(stream, "events", { since: "all" })}>Search all of its events</a>}
        {streams.data && !overview && <Create stream={stream} onDone={streams.refresh} />}
      </Step>
      <Step title="Accept its schema and rules" state={hasEvents ? "open" : "later"}>
        <Suggested stream={stream} />
      </Step>
    </ol>
  );
}

interface StepProps {
  title: string;
  state: "done" | "open" | "later";
  children: ComponentChildren;
}

function Step({ title, state, children }: StepProps): VNode {
  return (
    <li class={state} aria-label={title}>
      <span class="step-mark">{state === "done" && <Icon name="check" />}</span>
      <div class="stack">
        <h2>{title}</h2>
        {state !== "later" && children}
      </div>
    </li>
  );
}

function Name({ stream, taken }: { stream: string; taken: string[] }): VNode {
  const [typed, setTyped] = useState(stream);
  const name = typed.trim();
  const isTaken = name !== stream && taken.includes(name);
  const isMisspelt = name !== "" && !NAME.test(name);
  const patterns = addablePatterns(useSession().caller);
  const isLimited = patterns.length > 0 && !patterns.includes("*");
  const isForeign = isLimited && name !== "" && !patterns.some((pattern) => fits(pattern, name));
  const isFree = NAME.test(name) && !isTaken && !isForeign;
  return (
    <Form onSubmit={() => navigate(withParams({ stream: name }))}>
      <div class="row">
        <input
          aria-label="The stream's name"
          aria-invalid={isMisspelt || isForeign}
          placeholder="checkout"
          autoCapitalize="off"
          spellcheck={false}
          value={typed}
          onInput={(event) => setTyped(event.currentTarget.value)}
        />
        {(!stream || name !== stream) && (
          <Button kind="primary" unavailable={!isFree && "Give it a new, valid name"}>
            Continue
          </Button>
        )}
      </div>
      {(!stream || isMisspelt) && (
        <p class={isMisspelt ? "bad" : "muted"}>
          Up to 128 letters, digits, “_”, “-” and “.”, starting with a letter or a digit.
        </p>
      )}
      {isLimited && (!stream || isForeign) && (
        <p class={isForeign ? "bad" : "muted"}>You may add streams named {patterns.join(", ")}.</p>
      )}
      {isTaken && (
        <Notice tone="warn">
          There is already <a href={streamUrl(name)}>a stream of that name</a>.
        </Notice>
      )}
    </Form>
  );
}

/** What a stream's first event would create: it extends the template with the longest pattern that fits. */
function firstYaml(stream: string, templates: TemplateSummary[]): string {
  const [best] = templates
    .flatMap(({ template, match }) => match.map((pattern) => ({ template, pattern })))
    .filter(({ pattern }) => fits(pattern, stream))
    .toSorted((a, b) => b.pattern.length - a.pattern.length);
  return `stream: "${stream}"\n${best ? `extends: "${best.template}"\n` : ""}`;
}

function Create({ stream, onDone }: { stream: string; onDone: () => void }): VNode {
  const create = useAction(async () => {
    await apply(stream, firstYaml(stream, await requestJson<TemplateSummary[]>(routes.templates())));
    onDone();
  });
  return (
    <>
      <div class="row">
        <span class="muted">If sending gets a 404, this server makes no streams by itself.</span>
        <EditorButton stream={stream} kind="small" onClick={create.run} isBusy={create.isRunning}>
          Create it now
        </EditorButton>
      </div>
      <FailureNotice failure={create.failure} />
    </>
  );
}
