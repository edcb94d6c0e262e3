import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import fs from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { fileURLToPath } from "node:url";
import { inspect, promisify } from "node:util";
import { Producer } from "@lancer/sdk";
import { parseName } from "../dist/batch.js";
import { kill, PATIENCE_MS, range, scratch, serve, startLancer, until } from "./lancer.js";

const here = (path) => fileURLToPath(new URL(path, import.meta.url));
const run = promisify(execFile);
const pad = "x".repeat(1000);

function produce(t, { url, token }, options) {
  const errors = [];
  const onError = (error) => errors.push(error);
  const directory = options?.directory ?? scratch();
  const producer = new Producer({ servers: [url], token, stream: "clicks", directory, onError, ...options });
  t.after(() => producer.close(0));
  return { producer, directory, errors, codes: () => errors.map(({ code }) => code).sort() };
}

/** Node's arguments for a program that has a `producer`. */
function program({ url, token }, options, code) {
  const all = JSON.stringify({ servers: [url], token, stream: "clicks", ...options });
  const head = `import { Producer } from "${import.meta.resolve("@lancer/sdk")}";`;
  return ["--input-type=module", "--eval", `${head} const producer = new Producer(${all}); ${code}`];
}

function stored(directory) {
  const folder = join(directory, "clicks");
  const names = fs.existsSync(folder) ? fs.readdirSync(folder) : [];
  const entries = names.flatMap((name) => parseName(name) ?? []).sort((a, b) => a.seq - b.seq);
  return entries.map((entry) => ({ ...entry, path: join(folder, entry.name) }));
}

const sum = (entries, field) => entries.reduce((total, entry) => total + entry[field], 0);
const flush = async (producer) => assert.equal(await producer.flush(PATIENCE_MS), true);

test("the example delivers its event, and is the README's", async (t) => {
  const lancer = await startLancer(t);
  const env = { LANCER_SERVER: lancer.url, LANCER_TOKEN: lancer.token };
  const example = here("../examples/clicks.js");
  assert.equal((await run(process.execPath, [example], { env, cwd: scratch() })).stderr, "");
  assert.equal((await lancer.audit()).accepted, 1);
  assert.deepEqual(await lancer.query("select button from clicks"), [{ button: "play" }]);
  assert(fs.readFileSync(here("../README.md"), "utf8").includes(fs.readFileSync(example, "utf8")));
});

test("each event arrives once across a restart of the server", async (t) => {
  const lancer = await startLancer(t);
  const { producer, directory, codes } = produce(t, lancer);
  for (const n of range(0, 1000)) producer.log({ n, pad });
  await flush(producer);
  for (const n of range(1000, 5000)) producer.log({ n, pad });
  await lancer.stop();
  producer.log({ n: 5000 });
  await until(() => codes().length > 0);
  await lancer.start();
  await flush(producer);
  assert.deepEqual(await lancer.numbers(), range(0, 5001));
  assert.deepEqual([codes(), stored(directory)], [["unreachable"], []]);
});

test("a killed process's events and drops count once, though their answers were lost", async (t) => {
  const lancer = await startLancer(t);
  let forwarded = 0;
  const url = await serve(t, async (request, body) => {
    await lancer.forward(request, body);
    forwarded++;
  });
  const directory = scratch();
  const code = `producer.log([]);
    for (let n = 0; n < 1000; n++) producer.log({ n, pad: "${pad}" });
    setInterval(() => {}, 1000);`;
  const args = program({ ...lancer, url }, { directory, maxQueueBytes: 256 << 10 }, code);
  const child = spawn(process.execPath, args, { stdio: "ignore" });
  t.after(() => kill(child));
  await until(() => sum(stored(directory), "events") + sum(stored(directory), "dropped") === 1001);
  await until(() => forwarded > 0);
  await kill(child);
  const kept = sum(stored(directory), "events");

  // Two heirs at once.
  const heirs = [produce(t, lancer, { directory }), produce(t, lancer, { directory })];
  heirs.forEach(({ producer }, i) => producer.log({ n: 1000 + i }));
  await Promise.all(heirs.map(({ producer }) => flush(producer)));
  assert.deepEqual(await lancer.numbers(), [...range(0, kept - 1), 999, 1000, 1001]);
  const { missing, duplicates } = await lancer.audit();
  assert.equal(missing, 1001 - kept);
  assert(duplicates > 0);
});

test("a program that just ends stores its events, and does not wait for a server", async (t) => {
  const [url, directory] = [await serve(t, () => [503]), scratch()];
  const { stderr } = await run(process.execPath, program({ url }, { directory }, "producer.log({ n: 0 })"));
  assert.match(stderr, /^LancerError: stream clicks: no server takes events .*\n$/);
  assert.equal(sum(stored(directory), "events"), 1);
});

test("a full queue keeps its bound, says so once, and its drops are missing", async (t) => {
  const lancer = await startLancer(t);
  await lancer.stop();
  const maxQueueBytes = 128 << 10;
  const { producer, directory, codes } = produce(t, lancer, { maxQueueBytes });
  // Enough flushes to use up the reserve too.
  for (const n of range(0, 1000)) {
    producer.log({ n, pad });
    if (n % 20 === 0) assert.equal(await producer.flush(0), false);
  }
  await until(() => codes().includes("unreachable"));
  assert(sum(stored(directory), "bytes") <= maxQueueBytes);
  await lancer.start();
  await flush(producer);

  const numbers = await lancer.numbers();
  assert.deepEqual([numbers[0], numbers.at(-1), new Set(numbers).size], [0, 999, numbers.length]);
  assert.equal(numbers.length + producer.dropped, 1000);
  assert.equal((await lancer.audit()).missing, producer.dropped);
  assert.deepEqual(codes(), ["queue-full", "unreachable"]);
});

test("bad events never throw, and are missing", async (t) => {
  const lancer = await startLancer(t);
  const codes = [];
  const onError = ({ code }) => {
    codes.push(code);
    producer.log(null);
    throw new Error("a careless callback");
  };
  const { producer } = produce(t, lancer, { onError });
  const circle = {};
  circle.circle = circle;
  const hostile = {
    toJSON() {
      throw Object.create(null);
    },
  };
  const bad = [hostile, circle, { n: 1n }, [{}, {}], "text", undefined, { pad: "é".repeat(600_000) }];
  for (const event of bad) producer.log(event);
  await until(() => codes.length === 2);
  producer.log({ n: 0 });
  assert.equal(await producer.close(PATIENCE_MS), true);
  assert.deepEqual(await lancer.numbers(), [0]);
  assert.equal((await lancer.audit()).missing, bad.length + 2);

  producer.log({ n: 1 });
  await until(() => codes.length === 3);
  assert.deepEqual(codes, ["unserialisable", "too-large", "closed"]);
});

test("a damaged batch is counted, and the rest is sent, an abandoned draft too", async (t) => {
  const lancer = await startLancer(t);
  const [url, directory] = [await serve(t, () => [503]), scratch()];
  for (const start of [0, 10, 20]) {
    const { producer } = produce(t, { url }, { directory });
    for (const n of range(start, start + 10)) producer.log({ n });
    assert.equal(await producer.close(0), false);
  }
  const holding = (n) => stored(directory).find(({ path }) => fs.readFileSync(path).includes(`:${n}}`)).path;
  const [damaged, draft] = [holding(10), holding(20)];
  fs.writeFileSync(damaged, fs.readFileSync(damaged, "utf8").replace("15", "51"));
  fs.utimesSync(draft, 0, 0);
  fs.renameSync(draft, `${draft}.draft`);

  const { producer, errors, codes } = produce(t, lancer, { directory });
  await flush(producer);
  producer.log({ n: 30 });
  await flush(producer);
  assert.deepEqual(await lancer.numbers(), [...range(0, 10), ...range(20, 31)]);
  assert.equal((await lancer.audit()).missing, 10);
  assert.deepEqual(codes(), ["store-damaged"]);
  assert.match(errors[0].message, /dropped 10 events/);
});

test("a damaged batch between two others is left to the server to count as a gap", async (t) => {
  const lancer = await startLancer(t);
  const [url, directory] = [await serve(t, () => [503]), scratch()];
  const earlier = produce(t, { url }, { directory }).producer;
  for (const n of range(0, 3)) {
    earlier.log({ n });
    while (stored(directory).filter(({ path }) => path.endsWith(".ndjson")).length <= n)
      await earlier.flush(10);
  }
  assert.equal(await earlier.close(0), false);
  const middle = stored(directory).find(({ path }) => fs.readFileSync(path).includes(":1}")).path;
  fs.writeFileSync(middle, fs.readFileSync(middle, "utf8").replace(":1}", ":7}"));

  const { producer, codes } = produce(t, lancer, { directory });
  await flush(producer);
  producer.log({ n: 3 });
  await flush(producer);
  assert.deepEqual(await lancer.numbers(), [0, 2, 3]);
  assert.deepEqual(codes(), ["store-damaged"]);
  assert.equal((await lancer.audit()).missing, 0, "the gap counts after a minute");
});

test("without a store, events are sent from memory", async (t) => {
  const lancer = await startLancer(t);
  const directory = join(scratch(), "a-file");
  fs.writeFileSync(directory, "");
  const { producer, codes } = produce(t, lancer, { directory });
  for (const n of range(0, 3)) {
    producer.log({ n });
    await flush(producer);
  }
  assert.deepEqual([await lancer.numbers(), codes()], [range(0, 3), ["store-failed"]]);
});

test("a revoked token is one message, and its events wait for the next", async (t) => {
  const lancer = await startLancer(t);
  let requests = 0;
  const url = await serve(t, (request, body) => lancer.forward(request, body).finally(() => requests++));
  const { producer, directory, errors, codes } = produce(t, { ...lancer, url });
  producer.log({ n: 0 });
  await flush(producer);
  await lancer.run("token", "revoke", "app");
  producer.log({ n: 1 });
  await until(() => requests >= 4);
  assert.equal(await producer.close(0), false);
  assert.deepEqual(codes(), ["unauthorised"]);
  assert(!inspect([producer, errors], { showHidden: true, depth: null }).includes(lancer.token));

  await flush(produce(t, lancer, { directory, token: await lancer.createToken("new") }).producer);
  assert.deepEqual(await lancer.numbers(), [0, 1]);
});

test("it fails over past servers that hang up, fail or are not Lancer, and stays", async (t) => {
  const lancer = await startLancer(t);
  const asked = [];
  const answers = [undefined, [503], [200, "<h1>Sign in to this network</h1>"]];
  const broken = await Promise.all(answers.map((answer, i) => serve(t, () => asked.push(i) && answer)));
  const { producer, codes } = produce(t, lancer, { servers: [...broken, `${lancer.url}/`] });
  for (const n of range(0, 3)) {
    producer.log({ n });
    await flush(producer);
  }
  assert.deepEqual([await lancer.numbers(), asked, codes()], [range(0, 3), [0, 1, 2], []]);
});

test("a rate limit is waited out, and is no error", async (t) => {
  const lancer = await startLancer(t);
  await lancer.apply("stream: clicks\nrate_limit: {events: 100}\n");
  const { producer, codes } = produce(t, lancer);
  for (const n of range(0, 300)) {
    producer.log({ n });
    if (n % 100 === 99) await flush(producer);
  }
  assert.deepEqual([await lancer.numbers(), codes()], [range(0, 300), []]);
});

test("a batch that a proxy finds too large is split, down to the event that is", async (t) => {
  const lancer = await startLancer(t);
  const url = await serve(t, (request, body) => (body.length > 100 ? [413] : lancer.forward(request, body)));
  const { producer, codes } = produce(t, { ...lancer, url });
  for (const n of range(0, 50)) producer.log(n === 7 ? { n, pad } : { n });
  await flush(producer);
  producer.log({ n: 50 });
  await flush(producer);
  assert.deepEqual(await lancer.numbers(), [...range(0, 7), ...range(8, 51)]);
  assert.deepEqual([(await lancer.audit()).missing, codes()], [1, ["too-large"]]);
});

test("running producers move to new partitions, and what is numbered keeps its id", async (t) => {
  const lancer = await startLancer(t);
  const grow = (partitions) => lancer.apply(`stream: clicks\npartitions: ${partitions}`);
  let [sent, unanswered] = [0, undefined];
  const url = await serve(t, async (request, body) => {
    const answer = await lancer.forward(request, body);
    if (!unanswered) return answer;
    unanswered.add(request.url);
  });
  const producers = range(0, 12).map(() => produce(t, { ...lancer, url }, { lingerMs: 0 }).producer);
  const logAll = () =>
    producers.forEach((producer) => range(0, 5).forEach(() => producer.log({ n: sent++ })));
  const flushAll = () => Promise.all(producers.map(flush));

  await grow(1);
  for (const partitions of [4, 7]) {
    // The stream grows between a batch and its retry, with another batch queued behind it.
    unanswered = new Set();
    logAll();
    await until(() => unanswered.size === producers.length);
    logAll();
    await Promise.all(producers.map((producer) => producer.flush(0)));
    await grow(partitions);
    unanswered = undefined;
    await flushAll();
    for (let round = 0; round < 2; round++) {
      logAll();
      await flushAll();
    }
  }

  assert.deepEqual(await lancer.numbers(), range(0, sent));
  const { missing, duplicates } = JSON.parse(await lancer.run("audit", "clicks", "--verify"));
  assert.deepEqual([missing, duplicates > 0], [0, true]);
  assert(lancer.partitionsWithFiles() > 1);
  const ids = await lancer.query(
    "select min(_seq) as first, max(_seq) + 1 - count(*) as gaps from clicks group by _producer",
  );
  assert.deepEqual(ids, Array(3 * producers.length).fill({ first: 0, gaps: 0 }));
});

test("a prefix that is not 14 digits is ignored", async (t) => {
  const ids = [];
  const url = await serve(t, (request) => {
    ids.push(/producer=([^&]*)/.exec(request.url)[1]);
    return [200, JSON.stringify({ accepted: 1, producer_prefix: "not-hex-digits" })];
  });
  const { producer } = produce(t, { url });
  for (const n of range(0, 2)) {
    producer.log({ n });
    await flush(producer);
  }
  assert.deepEqual(ids, [ids[0], ids[0]]);
});

test("no message holds the token", async (t) => {
  const url = await serve(t, ({ headers }) => [400, JSON.stringify({ error: headers.authorization })]);
  const { producer, errors } = produce(t, { url, token: "s3cret\n" });
  producer.log({});
  await until(() => errors.length > 0);
  assert.match(errors[0].message, /refuses the events \(HTTP 400: Bearer \[token\]\)/);

  for (const wrong of [
    { token: "s3cret\nx" },
    { servers: [url.replace("//", "//user:s3cret@")] },
    { servers: [`${url}?token=s3cret`] },
    { servers: [] },
    { stream: ".." },
    { maxQueueBytes: 1 },
    { directory: "" },
  ]) {
    const isClear = ({ message }) => message.includes(Object.keys(wrong)[0]) && !message.includes("s3cret");
    assert.throws(() => produce(t, { url }, wrong), isClear);
  }
});
