// A batch, as it is sent and as it is stored.
//
// A stored batch is its NDJSON, under a name that holds everything else:
//
//     TIME-PRODUCER-SEQ-EVENTS-DROPPED-BYTES-CHECKSUM.ndjson
//
// So a listing is enough to order and to weigh a queue, and damaged events can still be counted.
//
// That is version 1. The names of a later version start with it, as in `v2-`.

/** Numbered events. A batch never changes, so it may be sent any number of times, by anyone. */
export interface Batch {
  readonly producer: string;
  /** The sequence of the first event. */
  readonly seq: number;
  /** How many events were given up before the first. */
  readonly dropped: number;
  /** Each event's JSON, with its newline. */
  readonly lines: readonly string[];
}

/** What a stored batch's name says about it. */
export interface Entry {
  readonly name: string;
  readonly timeMs: number;
  readonly producer: string;
  readonly seq: number;
  readonly events: number;
  readonly dropped: number;
  readonly bytes: number;
}

const NAME = /^\d+-[0-9a-f]{32}(-\d+){5}\.ndjson$/;

export function newProducerId(prefix = ""): string {
  const bytes = crypto.getRandomValues(new Uint8Array(16));
  const digits = Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
  return prefix + digits.slice(prefix.length);
}

/** Throws unless the event is a JSON object: a server would take an array for several events. */
export function toLine(event: unknown): string {
  const json = JSON.stringify(event, spellOutErrors) as string | undefined;
  if (!json?.startsWith("{")) throw new TypeError("it is not an object");
  return `${json}\n`;
}

function spellOutErrors(_key: string, value: unknown): unknown {
  if (!(value instanceof Error)) return value;
  return { name: value.name, message: value.message, stack: value.stack };
}

export function byteLength(text: string): number {
  return /[\u0080-\uffff]/.test(text) ? new TextEncoder().encode(text).length : text.length;
}

export function toRequest(stream: string, { producer, seq, dropped, lines }: Batch) {
  const query = `producer=${producer}&seq=${seq}${dropped > 0 ? `&dropped=${dropped}` : ""}`;
  return { path: `/v1/streams/${stream}/events?${query}`, body: lines.join("") };
}

export function halve({ producer, seq, dropped, lines }: Batch): [Batch, Batch] {
  const half = lines.length >> 1;
  return [
    { producer, seq, dropped, lines: lines.slice(0, half) },
    { producer, seq: seq + half, dropped: 0, lines: lines.slice(half) },
  ];
}

export function encode({ producer, seq, dropped, lines }: Batch, timeMs: number) {
  const text = lines.join("");
  const head = [timeMs, producer, seq, lines.length, dropped, byteLength(text)].join("-");
  return { name: `${head}-${checksum(head + text)}.ndjson`, text };
}

/** `undefined` if the text or its name is damaged. */
export function decode({ name, timeMs, producer, seq, dropped }: Entry, text: string): Batch | undefined {
  const lines = text.split("\n").slice(0, -1);
  const batch = { producer, seq, dropped, lines: lines.map((line) => `${line}\n`) };
  return encode(batch, timeMs).name === name ? batch : undefined;
}

/** `undefined` if the name is not a batch's. */
export function parseName(name: string): Entry | undefined {
  if (!NAME.test(name)) return undefined;
  const [time, producer = "", ...numbers] = name.split("-");
  const [seq = 0, events = 0, dropped = 0, bytes = 0] = numbers.map(Number);
  return { name, timeMs: Number(time), producer, seq, events, dropped, bytes };
}

/** The version of a name in a later format, and otherwise `undefined`. */
export function newerVersion(name: string): string | undefined {
  return /^v(\d+)-/.exec(name)?.[1];
}

/** FNV-1a, over UTF-16 code units. */
function checksum(text: string): number {
  let hash = 0x811c9dc5;
  for (let i = 0; i < text.length; i++) hash = Math.imul(hash ^ text.charCodeAt(i), 0x01000193);
  return hash >>> 0;
}
