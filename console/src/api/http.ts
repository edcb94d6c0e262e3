// Requests to the server, with the token, and with every failure put into words.

import { Store } from "../state/store";
import { parse } from "./json";
import { token } from "./token";

export class Failure extends Error {
  /** The answer's HTTP status, or 0 if there was none. */
  readonly status: number;

  constructor(message: string, status = 0) {
    super(message);
    this.status = status;
  }

  /** Whether the same request may succeed later. */
  get mayPass(): boolean {
    return this.status === 0 || this.status === 429 || this.status >= 500;
  }

  static from(cause: unknown): Failure {
    if (cause instanceof Failure) return cause;
    return new Failure(cause instanceof Error ? cause.message : String(cause));
  }
}

/** Whether the server has refused the token, or asked for one. */
export const isRefused = new Store(false);

export interface Options {
  method?: "GET" | "POST";
  body?: object;
  signal?: AbortSignal;
  /** A token to try, in place of the one that is signed in. */
  candidate?: string;
}

export async function request(path: string, options: Options = {}): Promise<Response> {
  const { body, method = body ? "POST" : "GET", signal, candidate } = options;
  const bearer = candidate ?? token.get();
  // This asks for a 401 without the challenge that makes a browser open a password box of its own.
  const headers = new Headers({ "X-Requested-With": "console" });
  if (body) headers.set("Content-Type", "application/json");
  if (bearer) headers.set("Authorization", `Bearer ${bearer}`);

  const sent = fetch(path, {
    method,
    headers,
    signal,
    body: body && JSON.stringify(body),
    cache: "no-store",
    credentials: "omit",
  });
  const response = await sent.catch(() => {
    throw new Failure("The server cannot be reached. Check that it is running, and your connection.");
  });
  if (response.ok) return response;
  if (response.status === 401 && candidate === undefined) isRefused.set(true);
  throw new Failure(await reason(response), response.status);
}

export async function requestJson<T>(path: string, options?: Options): Promise<T> {
  return parse(await (await request(path, options)).text()) as T;
}

/** A proxy on the way may answer with something that is not Lancer's JSON. */
async function reason(response: Response): Promise<string> {
  const body = (await response.json().catch(() => null)) as { error?: unknown } | null;
  return typeof body?.error === "string" ? body.error : `The server answered ${response.status}.`;
}
