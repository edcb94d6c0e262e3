import type { VNode } from "preact";
import { useMayAddStreams } from "../state/session";
import { Icon } from "./Icon";

/** Leads to onboarding, unless the token can only read. */
export function AddStream(): VNode | null {
  return useMayAddStreams() ? (
    <a class="button primary" href="/new">
      <Icon name="plus" />
      Add a stream
    </a>
  ) : null;
}
