// What the tests share: a real server, a stand-in for the answers that it will not give, and waiting.

import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { basename, join, resolve } from "node:path";
import { text } from "node:stream/consumers";
import { setTimeout } from "node:timers/promises";

assert(process.env.LANCER_BIN, "set LANCER_BIN to the path of the lancer binary");
const BIN = resolve(process.env.LANCER_BIN);

/** Only ever reached by a test that fails. */
export const PATIENCE_MS = 60_000;

const root = mkdtempSync(join(tmpdir(), "lancer-sdk-"));
process.on("exit", () => rmSync(root, { recursive: true, force: true }));
export const scratch = () => mkdtempSync(join(root, "t"));

export const range = (start, end) => Array.from({ length: end - start }, (_, i) => start + i);

export async function until(condition) {
  const deadline = Date.now() + PATIENCE_MS;
  while (!(await condition())) {
    assert(Date.now() < deadline, `never came true: ${condition}`);
    await setTimeout(20);
  }
}

export async function kill(child, signal = "SIGKILL") {
  if (child.exitCode !== null || child.signalCode !== null) return;
  child.kill(signal);
  await once(child, "exit");
}

/** Serves `answer(request, body)`, which returns `[status, body, headers]`, or nothing to hang up. */
export async function serve(t, answer) {
  const server = createServer(async (request, response) => {
    const reply = await text(request).then(
      (body) => answer(request, body),
      () => undefined,
    );
    if (!reply) return response.destroy();
    const [status, body, headers] = reply;
    response.writeHead(status, headers).end(body);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => server.close().closeAllConnections());
  return `http://127.0.0.1:${server.address().port}`;
}

async function freePort() {
  const server = createServer();
  await once(server.listen(0, "127.0.0.1"), "listening");
  const { port } = server.address();
  await once(server.close(), "close");
  return port;
}

/** A running server, with an ingest token named `app`. The tests' stream is `clicks`. */
export async function startLancer(t) {
  const lancer = new Lancer(await freePort());
  t.after(() => lancer.stop());
  await lancer.start();
  lancer.token = await lancer.createToken("app");
  return lancer;
}

class Lancer {
  #directory = scratch();
  #tokenFile = join(this.#directory, "admin.token");
  #child;

  constructor(port) {
    this.url = `http://127.0.0.1:${port}`;
  }

  async start() {
    const listeners = ["--http", new URL(this.url).host, "--logstream", "off", "--syslog", "off"];
    const files = ["--data-dir", join(this.#directory, "data"), "--admin-token-file", this.#tokenFile];
    this.#child = spawn(BIN, ["serve", ...listeners, ...files], { stdio: ["ignore", "ignore", "pipe"] });
    const log = text(this.#child.stderr);
    await until(async () => {
      if (this.#child.exitCode !== null) assert.fail(`the server ended: ${await log}`);
      return (await fetch(`${this.url}/readyz`).catch(() => undefined))?.ok;
    });
  }

  stop() {
    return kill(this.#child);
  }

  /** Runs a command as an admin. Exit code 1 is an audit that found something missing; `--verify` must pass. */
  run(...args) {
    const env = { LANCER_SERVER: this.url, LANCER_TOKEN: readFileSync(this.#tokenFile, "utf8").trim() };
    return new Promise((resolve, reject) => {
      execFile(BIN, [...args, "--output", "json"], { env, maxBuffer: Infinity }, (error, stdout) =>
        error && (error.code !== 1 || args.includes("--verify")) ? reject(error) : resolve(stdout),
      );
    });
  }

  async createToken(name) {
    return JSON.parse(await this.run("token", "create", name, "--scope", "ingest")).token;
  }

  apply(yaml) {
    const file = join(this.#directory, "stream.yaml");
    writeFileSync(file, yaml);
    return this.run("apply", file);
  }

  async audit() {
    await this.run("flush");
    return JSON.parse(await this.run("audit", "clicks"));
  }

  async query(sql) {
    return JSON.parse(await this.run("query", sql));
  }

  /** The `n` of every delivered event, in order, with any repeats. */
  async numbers() {
    await this.run("flush");
    if (JSON.parse(await this.run("get")).length === 0) return [];
    if ((await this.audit()).accepted === 0) return [];
    return (await this.query("select n from clicks order by n")).map(({ n }) => n);
  }

  /** How many partitions have delivered a file. */
  partitionsWithFiles() {
    const paths = readdirSync(join(this.#directory, "data/warehouse/clicks"), { recursive: true });
    const names = paths.filter((path) => path.endsWith(".parquet")).map((path) => basename(path));
    return new Set(names.map((name) => name.split("-")[1])).size;
  }

  /** Passes a request on, for a stand-in that is a proxy. */
  async forward({ url, headers: { authorization } }, body) {
    const response = await fetch(this.url + url, { method: "POST", headers: { authorization }, body });
    return [response.status, await response.text()];
  }
}
