// Gets a batch to one of the servers, however long that takes.

import { type Batch, halve, toRequest } from "./batch.js";
import { reasonOf, type Reporter } from "./errors.js";

const FIRST_BACKOFF_MS = 250;
const MAX_BACKOFF_MS = 30_000;
const MAX_RETRY_AFTER_MS = 3_600_000;
const REQUEST_TIMEOUT_MS = 30_000;

interface Server {
  readonly url: string;
  failures: number;
  /** Our own wish to wait, which ends early if the network comes back. */
  backoffUntil: number;
  /** The server's wish, which does not. */
  retryAfterUntil: number;
}

interface Answer {
  /** 200 only if the events are durable, and 0 if Lancer did not answer. */
  readonly status: number;
  readonly reason: string;
  readonly retryAfterMs: number;
}

export function backoffMs(failures: number, random: number): number {
  return (Math.min(MAX_BACKOFF_MS, FIRST_BACKOFF_MS * 2 ** failures) * (1 + random)) / 2;
}

/** Reads a `Retry-After`, which is in seconds or is a date. */
export function retryAfterMs(header: string | null, nowMs: number): number {
  const ms = /^\d+$/.test(header ?? "") ? Number(header) * 1000 : Date.parse(header ?? "") - nowMs;
  return ms > 0 ? Math.min(ms, MAX_RETRY_AFTER_MS) : 0;
}

const readyAt = (server: Server) => Math.max(server.backoffUntil, server.retryAfterUntil);

export class Sender {
  /** What a server last asked ids to start with, so that they reach the partitions that the stream has gained. */
  idPrefix = "";

  readonly #servers: Server[];
  readonly #stream: string;
  readonly #token: string | undefined;
  readonly #reporter: Reporter;
  readonly #requests = new Set<AbortController>();
  #wake = () => {};
  #stopped = false;

  constructor(urls: readonly string[], stream: string, token: string | undefined, reporter: Reporter) {
    // Neither message repeats its value: a URL can hold a secret too.
    if (urls.length === 0 || !urls.every(isServerUrl)) {
      throw new TypeError("`servers` needs http or https URLs, without a user or a query");
    }
    this.#token = token?.trim() || undefined;
    if (/[^!-~]/.test(this.#token ?? "")) throw new TypeError("`token` has characters that no token has");
    this.#servers = urls.map((url) => ({
      url: url.replace(/\/+$/, ""),
      failures: 0,
      backoffUntil: 0,
      retryAfterUntil: 0,
    }));
    this.#stream = stream;
    this.#reporter = reporter;
  }

  /**
   * Tries until the batch is acknowledged. Returns how many events will never be: those that are too large
   * even alone, and the drops that they stood for. `undefined` if it was stopped first.
   */
  async deliver(batch: Batch): Promise<number | undefined> {
    while (!this.#stopped) {
      const server = this.#best();
      const waitMs = readyAt(server) - performance.now();
      if (waitMs > 0) {
        await this.#sleep(waitMs);
        continue;
      }
      const answer = await this.#post(server, batch, false);
      if (answer.status === 200) {
        Object.assign(server, { failures: 0, backoffUntil: 0, retryAfterUntil: 0 });
        this.#reporter.clear("unauthorised", "refused", "unreachable");
        return 0;
      }
      if (answer.status === 413) return this.#deliverHalves(batch, answer);
      if (!this.#stopped) this.#backOff(server, answer);
    }
    return undefined;
  }

  /** Tries once, with a request that outlives the page. True if the batch was acknowledged. */
  async offer(batch: Batch): Promise<boolean> {
    const server = this.#best();
    if (server.retryAfterUntil > performance.now()) return false;
    return (await this.#post(server, batch, true)).status === 200;
  }

  retryNow(): void {
    for (const server of this.#servers) server.backoffUntil = 0;
    this.#wake();
  }

  stop(): void {
    this.#stopped = true;
    for (const request of this.#requests) request.abort();
    this.#wake();
  }

  /** The one that is ready soonest. A server that works stays the choice. */
  #best(): Server {
    return this.#servers.reduce((best, server) => (readyAt(server) < readyAt(best) ? server : best));
  }

  async #deliverHalves(batch: Batch, { reason }: Answer): Promise<number | undefined> {
    if (batch.lines.length === 1) {
      this.#reporter.raise("too-large", `dropped an event that the server finds too large (${reason})`);
      return 1 + batch.dropped;
    }
    let lost = 0;
    for (const half of halve(batch)) {
      const lostOfHalf = await this.deliver(half);
      if (lostOfHalf === undefined) return undefined;
      lost += lostOfHalf;
    }
    return lost;
  }

  #backOff(server: Server, { status, reason, retryAfterMs }: Answer): void {
    const now = performance.now();
    const backoff = backoffMs(server.failures++, Math.random());
    // Back-pressure is the stream's, so another server is no way round it.
    for (const held of status === 429 ? this.#servers : [server]) {
      held.backoffUntil = now + retryAfterMs + backoff;
      held.retryAfterUntil = Math.max(held.retryAfterUntil, now + retryAfterMs);
    }

    if (status === 429) return;
    if (status === 401 || status === 403) {
      this.#reporter.raise(
        "unauthorised",
        `${server.url} does not accept the token (${reason}); events stay queued. ` +
          "Start again with an ingest token for this stream",
      );
    } else if (status >= 400 && status < 500 && status !== 408) {
      this.#reporter.raise(
        "refused",
        `${server.url} refuses the events (${reason}); they stay queued. Check the URL and the stream`,
      );
    } else if (this.#servers.every(({ failures }) => failures > 0)) {
      this.#reporter.raise(
        "unreachable",
        `no server takes events (${server.url}: ${reason}); they stay queued, and are tried again`,
      );
    }
  }

  async #post(server: Server, batch: Batch, keepalive: boolean): Promise<Answer> {
    const { path, body } = toRequest(this.#stream, batch);
    const headers = new Headers({ "Content-Type": "application/x-ndjson" });
    // Never in the URL, which consoles and proxies print.
    if (this.#token) headers.set("Authorization", `Bearer ${this.#token}`);

    const request = new AbortController();
    const timer = setTimeout(() => request.abort(new Error("no answer in time")), REQUEST_TIMEOUT_MS);
    if (!keepalive) this.#requests.add(request);
    try {
      const { signal } = request;
      const response = await fetch(server.url + path, { method: "POST", headers, body, keepalive, signal });
      const said = (await response.json().catch(() => null)) as {
        accepted?: unknown;
        error?: unknown;
        producer_prefix?: unknown;
      } | null;
      // A captive portal says 200 too.
      if (response.ok && typeof said?.accepted !== "number") throw new Error("the answer is not Lancer's");
      const prefix = said?.producer_prefix;
      // Anything else would make names that the queue cannot read back.
      if (typeof prefix === "string" && /^[0-9a-f]{14}$/.test(prefix)) this.idPrefix = prefix;
      const detail = typeof said?.error === "string" ? `: ${this.#redact(said.error)}` : "";
      return {
        status: response.status,
        reason: `HTTP ${response.status}${detail}`,
        retryAfterMs: retryAfterMs(response.headers.get("Retry-After"), Date.now()),
      };
    } catch (error) {
      return { status: 0, reason: this.#redact(reasonOf(error)), retryAfterMs: 0 };
    } finally {
      clearTimeout(timer);
      this.#requests.delete(request);
    }
  }

  #redact(text: string): string {
    return this.#token ? text.replaceAll(this.#token, "[token]") : text;
  }

  #sleep(ms: number): Promise<void> {
    return new Promise((resolve) => {
      const timer = setTimeout(resolve, ms);
      // Waiting for a server does not keep Node running. A browser's timer is only a number.
      if (typeof timer === "object") timer.unref();
      this.#wake = () => {
        clearTimeout(timer);
        resolve();
      };
    });
  }
}

function isServerUrl(text: string): boolean {
  try {
    const { protocol, username, password } = new URL(text);
    return /^https?:$/.test(protocol) && !username && !password && !/[?#]/.test(text);
  } catch {
    return false;
  }
}
