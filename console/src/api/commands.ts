// Everything that the console asks the server to do.

import { withQuery } from "../text/url";
import { request, requestJson } from "./http";
import { streamPath } from "./routes";
import type * as api from "./types";

const file = (stream: string, text: string): object => ({ name: `${stream}.yaml`, text });

const returnAddress = (): string => `${location.origin}/login`;

export function startSignIn(): Promise<api.SignInAttempt> {
  return requestJson("/v1/login/start", { body: { redirect_uri: returnAddress() } });
}

export function finishSignIn(code: string, nonce: string, verifier: string): Promise<api.NewToken> {
  return requestJson("/v1/login/finish", { body: { code, redirect_uri: returnAddress(), nonce, verifier } });
}

/** Ends the company sign-in that a token comes from. Any other token stays in force. */
export async function endSignIn(token: string): Promise<void> {
  await request("/v1/logout", { method: "POST", candidate: token, outlivesPage: true });
}

/** Says what `apply` would change, without trying the sinks' connections. */
export function validate(stream: string, yaml: string, signal?: AbortSignal): Promise<api.Applied[]> {
  const body = { files: [file(stream, yaml)], dry_run: true, skip_probes: true };
  return requestJson("/v1/apply", { body, signal });
}

/** Fails with 409 unless it is still the same stream, at the same revision. With no `base`, it must not exist. */
export function apply(
  stream: string,
  yaml: string,
  base?: Pick<api.Revision, "stream_id" | "revision">,
): Promise<api.Applied[]> {
  const guards = { if_revisions: { [stream]: base?.revision ?? 0 }, if_ids: { [stream]: base?.stream_id } };
  return requestJson("/v1/apply", { body: { files: [file(stream, yaml)], ...guards } });
}

export function backtest(stream: string, yaml: string, since: string): Promise<api.Backtest> {
  return requestJson("/v1/backtest", { body: { file: file(stream, yaml), stream, since } });
}

/** What the YAML's transform makes of the newest events. */
export function preview(stream: string, yaml: string, signal: AbortSignal): Promise<api.Previewed[]> {
  return requestJson(streamPath(stream, "/preview"), { body: { file: file(stream, yaml) }, signal });
}

export async function setPaused(stream: string, sink: string, isPaused: boolean): Promise<void> {
  await request(streamPath(stream, isPaused ? "/pause" : "/resume", { sink }), { method: "POST" });
}

export async function flush(stream: string, signal: AbortSignal): Promise<void> {
  await request(withQuery("/v1/flush", { stream }), { method: "POST", signal });
}

/** Reads all that the sinks hold, and compares it with what was committed. */
export function verify(stream: string, since?: string): Promise<api.Audit> {
  return requestJson(streamPath(stream, "/audit", { verify: "true", since }));
}

/** Only counts the events, unless `confirm` is set. */
export function erase(stream: string, where: string, { confirm = false } = {}): Promise<api.Erasure> {
  return requestJson(streamPath(stream, "/erase"), { body: { where, confirm } });
}

export function replay(stream: string, sink?: string): Promise<api.Replay[]> {
  return requestJson(streamPath(stream, "/dead-letters/replay", { sink }), { method: "POST" });
}

export function emptyQuarantine(
  stream: string,
  how: "release" | "discard",
  rule?: string,
): Promise<api.QuarantineReport[]> {
  return requestJson(streamPath(stream, `/quarantine/${how}`, { rule }), { method: "POST" });
}

export async function markExpected(stream: string, change: string): Promise<void> {
  await request(streamPath(stream, "/expected"), { body: { change } });
}

export async function addSilence(stream: string, silence: api.NewSilence): Promise<void> {
  await request(streamPath(stream, "/silences"), { body: silence });
}

/** A silence of no length replaces the one of the same rule and group. */
export function liftSilence({ stream, rule, group }: api.StreamSilence): Promise<void> {
  return addSilence(stream, { rule, group, for: "0s", comment: null });
}
