// Requests to the server, with the token, and with every failure put into words.

import { setClock } from "../state/clock";
import { Store } from "../state/store";
import { Failure } from "./failure";
import { parse } from "./json";
import { whileAlive } from "./pulse";
import { token } from "./token";

/** Set while somebody must sign in. It has the server's `reason` if that is because a token was refused. */
export const refusal = new Store<{ reason?: string } | null>(null);

export interface Options {
  method?: "GET" | "POST";
  body?: object;
  signal?: AbortSignal;
  /** Without it, the request lasts for as long as the server shows signs of life. */
  timeoutMs?: number;
  /** A token to try, in place of the one that is signed in. */
  candidate?: string;
  /** Whether it is still sent if the tab is closed at once. */
  outlivesPage?: boolean;
}

export async function request(path: string, options: Options = {}): Promise<Response> {
  const { body, method = body ? "POST" : "GET", signal, timeoutMs, candidate, outlivesPage } = options;
  const bearer = candidate ?? token.get();
  // This asks for a 401 without the challenge that makes a browser open a password box of its own.
  const headers = new Headers({ "X-Requested-With": "console" });
  if (body) headers.set("Content-Type", "application/json");
  if (bearer) headers.set("Authorization", `Bearer ${bearer}`);

  const timeout = timeoutMs === undefined ? undefined : AbortSignal.timeout(timeoutMs);
  const sent = fetch(path, {
    method,
    headers,
    signal: AbortSignal.any([whileAlive(), signal, timeout].filter((one) => one !== undefined)),
    body: body && JSON.stringify(body),
    cache: "no-store",
    credentials: "omit",
    keepalive: outlivesPage,
  });
  const response = await sent.catch(unreachable);
  setClock(response.headers.get("Date"));
  if (response.ok) return response;
  const failure = new Failure(await reason(response), response.status);
  if (response.status === 401 && candidate === undefined && bearer === token.get() && !refusal.get())
    refusal.set(bearer ? { reason: failure.message } : {});
  throw failure;
}

export async function requestJson<T>(path: string, options?: Options): Promise<T> {
  return parse(await (await request(path, options)).text().catch(unreachable)) as T;
}

function unreachable(cause: unknown): never {
  if (cause instanceof Failure) throw cause;
  if (cause instanceof DOMException && cause.name === "TimeoutError")
    throw new Failure("The server took too long to answer.");
  throw new Failure("The server cannot be reached. Check that it is running, and your connection.");
}

/** A proxy on the way may answer with something that is not Lancer's JSON. */
async function reason(response: Response): Promise<string> {
  const body = (await response.json().catch(() => null)) as { error?: unknown } | null;
  return typeof body?.error === "string" ? body.error : `The server answered ${response.status}.`;
}
