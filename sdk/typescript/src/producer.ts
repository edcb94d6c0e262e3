// An event's way: `log` puts it among the pending, `#seal` numbers it and stores it in a batch, and `#send`
// forgets that batch once a server has it. Events are dropped before they are numbered, so that a drop is
// one count, fixed in one batch, which the server takes once however often the batch is sent.

import { byteLength, type Entry, newProducerId, toLine } from "./batch.js";
import { type ErrorCode, type LancerError, reasonOf, Reporter } from "./errors.js";
import { Queue, type Store } from "./queue.js";
import { Sender } from "./sender.js";

const MIN_QUEUE_BYTES = 64 << 10;
const MAX_EVENT_BYTES = 1 << 20;
/** What browsers allow a page, in all, in requests that outlive it. */
const KEEPALIVE_BYTES = 64 << 10;
/** The share of the queue that is kept for batches that carry the count of drops. */
const RESERVE = 1 / 8;

export interface CommonOptions {
  /** The URLs of one deployment's servers, in order of preference. */
  servers: readonly string[];
  stream: string;
  /** A token with the `ingest` scope. */
  token?: string | undefined;
  /** How long an event may wait in memory for others to join its batch. By default 200. */
  lingerMs?: number;
  /** The bound on the queue. By default 64 MiB in Node, and 1 MiB in a browser. */
  maxQueueBytes?: number;
  /** Told of each kind of trouble once, until it is over. By default `console.warn`. */
  onError?: (error: LancerError) => unknown;
}

interface Platform {
  store: Store;
  batchBytes: number;
  queueBytes: number;
}

interface Pending {
  line: string;
  bytes: number;
}

/** What producers do on every platform. */
export abstract class BaseProducer {
  readonly #reporter: Reporter;
  readonly #queue: Queue;
  readonly #sender: Sender;
  readonly #lingerMs: number;
  readonly #queueBytes: number;
  readonly #batchBytes: number;
  readonly #eventBytes: number;

  #state: "open" | "closing" | "closed" = "open";
  #id = newProducerId();
  #nextSeq = 0;
  /** By producer: the events that damage took since its last delivered batch. */
  readonly #damaged = new Map<string, number>();
  #pending: Pending[] = [];
  #pendingBytes = 0;
  #lingering: ReturnType<typeof setTimeout> | undefined;

  #dropped = 0;
  /** The drops that are in no batch yet. */
  #unrecorded = 0;
  /** The drops that were put in the reserve since the queue last had room. */
  #recordedWhileFull = 0;
  /** The last seal left an event behind, for want of room. */
  #holding = false;
  /** The next seal may be the last. */
  #urgent = false;

  /** The page is being hidden, so no timer may ever fire again. */
  #leaving = false;
  /** The sizes of the keepalive requests under way, by their batches' names. */
  readonly #offered = new Map<string, number>();

  /** Throws a `TypeError` if an option is wrong. Nothing throws after that. */
  protected constructor(options: CommonOptions, { store, batchBytes, queueBytes }: Platform) {
    const { servers, stream, token, lingerMs = 200, maxQueueBytes = queueBytes } = options;
    if (typeof stream !== "string" || !/^(?!\.)[\w.-]{1,128}$/.test(stream)) {
      throw new TypeError("`stream` needs 1 to 128 letters, digits, `_`, `-` and `.`, with no `.` first");
    }
    if (!(maxQueueBytes >= MIN_QUEUE_BYTES)) throw new TypeError("`maxQueueBytes` is at least 64 KiB");
    this.#reporter = new Reporter(stream, options.onError ?? ((error) => console.warn(String(error))));
    this.#queue = new Queue(store, this.#reporter);
    this.#sender = new Sender(servers, stream, token, this.#reporter);
    this.#lingerMs = lingerMs;
    this.#queueBytes = maxQueueBytes;
    this.#batchBytes = batchBytes;
    this.#eventBytes = Math.min(MAX_EVENT_BYTES, Math.floor(maxQueueBytes / 4));
    void this.#send();
  }

  /** How many events this producer has given up, for any reason. */
  get dropped(): number {
    return this.#dropped;
  }

  /** Takes an event as it is now. Never throws, and waits for neither the store nor the network. */
  log(event: object): void {
    if (this.#state !== "open") return this.#drop(1, "closed", "dropped an event logged after close()");
    let line: string;
    try {
      line = toLine(event);
    } catch (error) {
      return this.#drop(1, "unserialisable", `dropped an event that cannot be JSON (${reasonOf(error)})`);
    }
    const bytes = byteLength(line);
    if (bytes > this.#eventBytes) {
      return this.#drop(
        1,
        "too-large",
        `dropped an event of ${bytes} bytes; the most is ${this.#eventBytes}`,
      );
    }

    // The latest event is always kept: a count of drops can only travel with an event.
    this.#pendingBytes += bytes;
    while (this.#pendingBytes > this.#queueBytes && this.#pending.length > 0) {
      this.#pendingBytes -= this.#pending.pop()!.bytes;
      this.#dropForRoom(1);
    }
    this.#pending.push({ line, bytes });

    if (this.#leaving) void this.#sendBeforeLeaving();
    else if (this.#pendingBytes >= this.#batchBytes) void this.#seal();
    else this.#lingering ??= setTimeout(() => void this.#seal(), this.#lingerMs);
  }

  /**
   * Stores and sends what has been logged. True once none of it is waiting any more; false if the time is up
   * first, and sending then goes on.
   */
  async flush(timeoutMs = 10_000): Promise<boolean> {
    let timer: ReturnType<typeof setTimeout> | undefined;
    const timeout = new Promise<false>((resolve) => {
      // A longer delay would overflow, and be none.
      timer = setTimeout(resolve, Math.min(timeoutMs, 2 ** 31 - 1), false);
    });
    const done = await Promise.race([this.#drain(), timeout]);
    clearTimeout(timer);
    return done;
  }

  /** Flushes, and stops. What was not delivered stays in the store for the next producer. */
  async close(timeoutMs?: number): Promise<boolean> {
    if (this.#state === "open") this.#state = "closing";
    const done = await this.flush(timeoutMs);
    this.#state = "closed";
    this.#sender.stop();
    await this.#sealUrgently();
    return done;
  }

  /** The network is back. */
  protected resume(): void {
    this.#sender.retryNow();
    void this.#send();
  }

  /** The page is being hidden. What other listeners log for the same reason is hurried too. */
  protected leave(): void {
    this.#leaving = true;
    void this.#sendBeforeLeaving();
    setTimeout(() => (this.#leaving = false));
  }

  /** Moves the pending events to the queue, as far as they fit. */
  readonly #seal = oneAtATime(async () => {
    const [events, urgent] = [this.#pending, this.#urgent];
    clearTimeout(this.#lingering);
    [this.#pending, this.#pendingBytes, this.#lingering, this.#urgent] = [[], 0, undefined, false];
    if (events.length === 0) return;

    const reserve = this.#queueBytes * RESERVE;
    let free = this.#queueBytes - (await this.#queue.usedBytes());
    let start = 0;
    while (start < events.length) {
      const { end, bytes } = cut(events, start, this.#batchBytes, free - reserve - this.#queue.cost(0));
      if (end === start) break;
      await this.#store(events.slice(start, end));
      free -= this.#queue.cost(bytes);
      start = end;
    }

    this.#holding = false;
    if (start < events.length) await this.#overflow(events.slice(start), free, urgent);
    else this.#recordedWhileFull = 0;
    if (!this.#leaving) void this.#send();
  });

  #sealUrgently(): Promise<void> {
    this.#urgent = true;
    return this.#seal();
  }

  /**
   * Drops all but the latest of the events that do not fit. That one waits for room, or takes the count into
   * the reserve: when the program may be ending, and each time that the count has doubled, so that the
   * reserve lasts through an outage of any length.
   */
  async #overflow(events: Pending[], freeBytes: number, urgent: boolean): Promise<void> {
    const latest = events.pop()!;
    if (events.length > 0) this.#dropForRoom(events.length);
    const due = urgent || this.#unrecorded > this.#recordedWhileFull;
    if (due && this.#queue.cost(latest.bytes) <= freeBytes) {
      this.#recordedWhileFull += this.#unrecorded;
      return this.#store([latest]);
    }
    this.#pending.unshift(latest);
    this.#pendingBytes += latest.bytes;
    this.#holding = true;
    // Nothing may have been dropped yet, but this event is lost if the program ends now.
    if (urgent) this.#dropForRoom(0);
  }

  #store(events: Pending[]): Promise<void> {
    const { idPrefix } = this.#sender;
    if (!this.#id.startsWith(idPrefix)) [this.#id, this.#nextSeq] = [newProducerId(idPrefix), 0];
    const lines = events.map(({ line }) => line);
    const batch = { producer: this.#id, seq: this.#nextSeq, dropped: this.#unrecorded, lines };
    this.#nextSeq += lines.length;
    this.#unrecorded = 0;
    return this.#queue.add(batch);
  }

  /** Delivers what is in the queue now, whoever put it there. */
  readonly #send: () => Promise<void> = oneAtATime(async () => {
    if (this.#state === "closed") return;
    const entries = await this.#queue.entries();
    for (const entry of entries) if (!(await this.#deliver(entry))) return;
    if (this.#holding) void this.#seal();
    else if (entries.length > 0 && this.#unrecorded === 0 && this.#recordedWhileFull === 0) {
      this.#reporter.clear("queue-full", "store-damaged");
    }
  });

  /** False if the producer was closed first. */
  async #deliver(entry: Entry): Promise<boolean> {
    const batch = await this.#queue.read(entry);
    if (batch === undefined) return true;
    const lost = batch === "damaged" ? 0 : await this.#sender.deliver(batch);
    if (lost === undefined) return false;
    // Of the producers that find a loss, the one that removes the batch counts it.
    if (!(await this.#queue.remove(entry))) return true;
    const before = this.#damaged.get(entry.producer) ?? 0;
    this.#damaged.delete(entry.producer);
    if (batch === "damaged") await this.#lose(entry, before + entry.events);
    else {
      // The server counts a gap between two batches itself, but not one before a producer's first batch.
      if (before >= entry.seq) this.#unrecorded += before;
      this.#count(lost);
    }
    return true;
  }

  /** Counts a damaged batch. `run` is its events and those of the damaged batches just before it. */
  async #lose(entry: Entry, run: number): Promise<void> {
    const queued = await this.#queue.entries();
    const own = entry.producer === this.#id;
    const followed = own
      ? this.#nextSeq > entry.seq + entry.events
      : queued.some(({ producer }) => producer === entry.producer);
    if (followed) this.#damaged.set(entry.producer, run);
    else {
      this.#unrecorded += run;
      // A later batch under this id would show the server a gap as well.
      if (own) [this.#id, this.#nextSeq] = [newProducerId(this.#sender.idPrefix), 0];
    }
    this.#dropped += entry.events;
    const message = `dropped ${entry.events} events of the damaged batch ${entry.name}; the rest is sent`;
    this.#drop(entry.dropped, "store-damaged", message);
  }

  async #drain(): Promise<boolean> {
    for (;;) {
      await this.#sealUrgently();
      const allStored = !this.#holding;
      await this.#send();
      if (this.#state === "closed") return allStored && (await this.#queue.entries()).length === 0;
      if (allStored) return true;
    }
  }

  /** With a synchronous store this needs only microtasks, which a page that is going away still runs. */
  readonly #sendBeforeLeaving = oneAtATime(async () => {
    await this.#sealUrgently();
    let room = [...this.#offered.values()].reduce((rest, bytes) => rest - bytes, KEEPALIVE_BYTES);
    const offers = [];
    for (const entry of await this.#queue.entries()) {
      if (entry.bytes > room || this.#offered.has(entry.name)) continue;
      room -= entry.bytes;
      offers.push(this.#offer(entry));
    }
    void Promise.all(offers).then(this.#send);
  });

  async #offer(entry: Entry): Promise<void> {
    this.#offered.set(entry.name, entry.bytes);
    const batch = await this.#queue.read(entry);
    if (typeof batch === "object" && (await this.#sender.offer(batch))) await this.#queue.remove(entry);
    this.#offered.delete(entry.name);
  }

  #dropForRoom(events: number): void {
    this.#drop(
      events,
      "queue-full",
      `the queue of ${this.#queueBytes} bytes is full, so new events are dropped and counted as missing ` +
        "until there is room. Check the servers, or raise maxQueueBytes",
    );
  }

  #drop(events: number, code: ErrorCode, message: string): void {
    this.#count(events);
    this.#reporter.raise(code, message);
  }

  #count(dropped: number): void {
    this.#dropped += dropped;
    this.#unrecorded += dropped;
  }
}

/** The next batch from `start`: within `roomBytes`, and within `batchBytes` unless it is one event. */
function cut(events: Pending[], start: number, batchBytes: number, roomBytes: number) {
  let [end, bytes] = [start, 0];
  for (let next; (next = events[end]); end++) {
    if (bytes + next.bytes > (end === start ? roomBytes : Math.min(roomBytes, batchBytes))) break;
    bytes += next.bytes;
  }
  return { end, bytes };
}

/** Runs `work`, which never rejects, once at a time. A call is served by a run that starts after it. */
function oneAtATime(work: () => Promise<void>): () => Promise<void> {
  let last = Promise.resolve();
  let waiting = false;
  return () => {
    if (waiting) return last;
    waiting = true;
    return (last = last.then(() => {
      waiting = false;
      return work();
    }));
  };
}
