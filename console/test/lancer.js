// A real server for each test, and waiting.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { text } from "node:stream/consumers";
import { setTimeout } from "node:timers/promises";
import { fileURLToPath } from "node:url";

assert(process.env.LANCER_BIN, "set LANCER_BIN to the path of the lancer binary");
const BIN = resolve(process.env.LANCER_BIN);

export const DIST = fileURLToPath(new URL("../dist", import.meta.url));

/** Only ever reached by a test that fails. */
export const PATIENCE_MS = 60_000;

export const times = (length, make) => Array.from({ length }, (_, at) => make(at));

export async function until(condition) {
  const deadline = Date.now() + PATIENCE_MS;
  while (!(await condition())) {
    assert(Date.now() < deadline, `never came true: ${condition}`);
    await setTimeout(50);
  }
}

export async function freePort() {
  const server = createServer();
  await once(server.listen(0, "127.0.0.1"), "listening");
  const { port } = server.address();
  await once(server.close(), "close");
  return port;
}

/** A running server. With `hasTokens` it asks for one, and `token` is an admin's. `config` is its config file. */
export async function startLancer(t, options = {}) {
  const lancer = new Lancer(await freePort(), options);
  t.after(() => lancer.remove());
  await lancer.start();
  return lancer;
}

class Lancer {
  #directory = mkdtempSync(join(tmpdir(), "lancer-console-"));
  #options;
  #child;

  constructor(port, options) {
    this.url = `http://127.0.0.1:${port}`;
    this.#options = options;
  }

  async start() {
    const { hasTokens, config, flags = [] } = this.#options;
    const tokenFile = join(this.#directory, "admin.token");
    const configFile = join(this.#directory, "config.yaml");
    if (config) writeFileSync(configFile, JSON.stringify(config));
    const all = [
      ...["--http", new URL(this.url).host, "--logstream", "127.0.0.1:0", "--syslog", "off"],
      ...["--data-dir", this.dataDirectory],
      ...(hasTokens ? ["--admin-token-file", tokenFile] : []),
      ...(config ? ["--config", configFile] : []),
      ...flags,
    ];
    const env = { LANCER_CONSOLE_DIR: DIST };
    this.#child = spawn(BIN, ["serve", ...all], { env, stdio: ["ignore", "ignore", "pipe"] });
    const log = text(this.#child.stderr);
    await until(async () => {
      if (this.#child.exitCode !== null) assert.fail(`the server ended: ${await log}`);
      return (await fetch(`${this.url}/readyz`).catch(() => undefined))?.ok;
    });
    if (hasTokens) this.token = readFileSync(tokenFile, "utf8").trim();
  }

  async stop(signal = "SIGKILL") {
    if (this.signal(signal)) await once(this.#child, "exit");
  }

  signal(name) {
    return this.#child.kill(name);
  }

  /** Starts it again on the same data, with other flags. */
  async restart(flags) {
    await this.stop("SIGTERM");
    this.#options = { ...this.#options, flags };
    await this.start();
  }

  /** The origin of its sign-in provider, if it has one. */
  get issuer() {
    return this.#options.config?.oidc?.issuer;
  }

  get dataDirectory() {
    return join(this.#directory, "data");
  }

  async remove() {
    await this.stop();
    rmSync(this.#directory, { recursive: true, force: true });
  }

  /** Calls the API as an admin, and returns the answer's text. A body that is not text is sent as JSON. */
  async call(method, path, body) {
    const response = await fetch(`${this.url}/v1${path}`, {
      method,
      headers: {
        "Content-Type": "application/json",
        ...(this.token && { Authorization: `Bearer ${this.token}` }),
      },
      body: typeof body === "object" ? JSON.stringify(body) : body,
    });
    const answer = await response.text();
    assert(response.ok, `${method} ${path}: ${response.status} ${answer}`);
    return answer;
  }

  async get(path) {
    return JSON.parse(await this.call("GET", path));
  }

  apply(text) {
    return this.call("POST", "/apply", { files: [{ name: "test.yaml", text }] });
  }

  /** An event that is text is sent as it is. */
  send(stream, events, query = "") {
    const lines = events.map((event) => (typeof event === "string" ? event : JSON.stringify(event)));
    return this.call("POST", `/streams/${stream}/events${query}`, lines.join("\n"));
  }

  flush() {
    return this.call("POST", "/flush");
  }

  async rows(sql) {
    const lines = (await this.call("POST", "/query", { sql })).trim().split("\n");
    return lines.map((line) => JSON.parse(line).row).filter(Boolean);
  }

  async createToken(name, scope, streams = ["*"]) {
    return JSON.parse(await this.call("POST", "/tokens", { name, scopes: [scope], streams })).token;
  }

  /** Sends `events` again and again, until an alert fires. */
  async sendUntilFiring(stream, events) {
    await until(async () => {
      await this.send(stream, events);
      return (await this.get("/alerts")).some(({ state }) => state === "firing");
    });
  }
}
