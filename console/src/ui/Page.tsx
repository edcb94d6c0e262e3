// The frames that every page is made of.

import type { ComponentChildren, VNode } from "preact";
import { useTitle } from "../state/location";
import { UNKNOWN } from "../text/numbers";
import type { Tone } from "./Badge";

interface PageProps {
  title: string;
  /** Beside the title. */
  status?: ComponentChildren;
  /** Under it. */
  summary?: ComponentChildren;
  actions?: ComponentChildren;
  children: ComponentChildren;
}

export function Page({ title, status, summary, actions, children }: PageProps): VNode {
  useTitle(title);
  return (
    <>
      <header class="page-head">
        <div>
          <div class="row">
            <h1>{title}</h1>
            {status}
          </div>
          {summary && <p class="muted">{summary}</p>}
        </div>
        {actions && <div class="row">{actions}</div>}
      </header>
      {children}
    </>
  );
}

interface CardProps {
  title: string;
  note?: ComponentChildren;
  actions?: ComponentChildren;
  isOutdated?: boolean;
  children: ComponentChildren;
}

export function Card({ title, note, actions, isOutdated, children }: CardProps): VNode {
  return (
    <section class="card" aria-label={title} aria-busy={isOutdated}>
      <header>
        <div>
          <h2>{title}</h2>
          {note && <span class="muted">{note}</span>}
        </div>
        {actions && <div class="row">{actions}</div>}
      </header>
      {children}
    </section>
  );
}

export interface Tile {
  label: string;
  value: string;
  note?: string;
  tone?: Tone | false;
}

export function Tiles({ tiles }: { tiles: Tile[] }): VNode {
  return (
    <dl class="tiles">
      {tiles.map(({ label, value, note, tone }) => (
        <div key={label}>
          <dt>{label}</dt>
          <dd>
            <strong class={tone || undefined}>{value}</strong>{" "}
            <span class="muted">{value !== UNKNOWN && note}</span>
          </dd>
        </div>
      ))}
    </dl>
  );
}
