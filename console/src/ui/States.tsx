// What is shown in place of data, or beside it: loading, nothing, and trouble.

import type { ComponentChildren, VNode } from "preact";
import type { Failure } from "../api/failure";
import type { Live } from "../state/live";
import { StaleContext, useIsStale } from "../state/stale";
import { clock } from "../text/times";
import type { Tone } from "./Badge";
import { Button } from "./Button";
import { Icon } from "./Icon";

const ICONS = { bad: "warning", warn: "warning", good: "check", quiet: "info" } as const;

export function Notice({ tone, children }: { tone: Tone; children: ComponentChildren }): VNode {
  return (
    <div class={`notice ${tone}`} role={tone === "bad" ? "alert" : "status"}>
      <Icon name={ICONS[tone]} />
      <div>{children}</div>
    </div>
  );
}

export function FailureNotice({ failure }: { failure?: Failure }): VNode | null {
  return failure ? <Notice tone="bad">{failure.message}</Notice> : null;
}

export function Warnings({ warnings }: { warnings: string[] }): VNode {
  return (
    <>
      {warnings.map((warning) => (
        <Notice key={warning} tone="warn">
          {warning}
        </Notice>
      ))}
    </>
  );
}

export function Empty({ title, children }: { title: string; children?: ComponentChildren }): VNode {
  return (
    <div class="empty">
      <strong>{title}</strong>
      {children}
    </div>
  );
}

export function NoSuchPage(): VNode {
  return (
    <Empty title="There is no page at this address">
      <a href="/">See all streams</a>
    </Empty>
  );
}

export function Waiting({ children = "Loading…" }: { children?: ComponentChildren }): VNode {
  return (
    <div class="waiting" role="status">
      <span class="spinner" />
      {children}
    </div>
  );
}

/** Shows a live answer once there is one, and keeps showing it, marked, through trouble or a new choice. */
export function Loaded<T>({
  live,
  children,
}: {
  live: Live<T>;
  children: (data: T) => ComponentChildren;
}): VNode {
  const { data, loadedMs, failure, isOutdated, refresh } = live;
  const isAllStale = useIsStale();
  if (data === undefined && !failure) return <Waiting />;
  if (data === undefined) {
    return (
      <Empty title="This could not be loaded">
        <p role="alert">{failure?.message}</p>
        <Button onClick={refresh}>Try again</Button>
      </Empty>
    );
  }
  return (
    <StaleContext.Provider value={isAllStale || failure !== undefined}>
      {failure && !isAllStale && (
        <div class="stale">
          <Notice tone="warn">
            This is no longer up to date{loadedMs && `: it is from ${clock(loadedMs)}`}. {failure.message}
          </Notice>
        </div>
      )}
      {isOutdated && (
        <div class="waiting outdated" role="status">
          <span class="spinner" />
          Loading your choice…
        </div>
      )}
      {children(data)}
    </StaleContext.Provider>
  );
}
