// A PostgreSQL server of a test's own, as a real store that can refuse an event.

import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { chownSync, existsSync, mkdtempSync, readdirSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { delimiter, join } from "node:path";
import { promisify } from "node:util";
import { freePort, until } from "./lancer.js";

const DEBIAN = "/usr/lib/postgresql";
const NOBODY = 65534;

function program(name) {
  const packaged = existsSync(DEBIAN)
    ? readdirSync(DEBIAN).map((version) => join(DEBIAN, version, "bin"))
    : [];
  const folders = [...packaged, ...process.env.PATH.split(delimiter)];
  const path = folders.map((folder) => join(folder, name)).find(existsSync);
  assert(path, `install PostgreSQL, with ${name} on the PATH`);
  return path;
}

export async function startPostgres(t) {
  const cwd = mkdtempSync(join(tmpdir(), "lancer-console-postgres-"));
  // It refuses to run as root.
  const user = process.getuid() === 0 ? { uid: NOBODY, gid: NOBODY } : {};
  if (user.uid) chownSync(cwd, NOBODY, NOBODY);
  const run = (name, ...args) => promisify(execFile)(program(name), args, { cwd, ...user });
  await run(
    "initdb",
    "--username=lancer",
    "--auth=trust",
    "--encoding=UTF8",
    "--no-locale",
    "--no-sync",
    "data",
  );

  const port = await freePort();
  const flags = ["-D", "data", "-h", "127.0.0.1", "-p", port, "-k", "", "-F"];
  const server = spawn(program("postgres"), flags, { cwd, stdio: "ignore", ...user });
  t.after(async () => {
    if (server.kill("SIGQUIT")) await once(server, "exit");
    rmSync(cwd, { recursive: true, force: true });
  });

  const url = `postgres://lancer@127.0.0.1:${port}/postgres`;
  const sql = async (text) => (await run("psql", "-XAt", "-c", text, url)).stdout.trim();
  await until(() => sql("select 1").catch(() => false));
  return { url, sql };
}
