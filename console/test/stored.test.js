// What becomes of events once they have arrived: dead letters, quarantine, damage, erasure and history.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readdirSync, truncateSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { button, card, confirm, item, link, open, row, see, tab } from "./browser.js";
import { startLancer, times } from "./lancer.js";
import { startPostgres } from "./postgres.js";

const filesOf = (lancer, pattern) =>
  readdirSync(lancer.dataDirectory, { recursive: true })
    .filter((path) => pattern.test(path))
    .map((path) => join(lancer.dataDirectory, path));

test("the dead letters of a real store are listed oldest first, and replayed sink by sink", async (t) => {
  const [lancer, postgres] = await Promise.all([startLancer(t), startPostgres(t)]);
  const sink = (table) => `  ${table}: {type: postgres, url: "${postgres.url}", table: ${table}}\n`;
  await postgres.sql("create table a (n bigint constraint small check (n < 100))");
  await postgres.sql("create table b (n bigint constraint positive check (n > 0))");
  await lancer.apply(`stream: web\nsinks:\n${sink("a")}${sink("b")}`);
  for (const n of [-1, 500, -2]) {
    await lancer.send("web", [{ n }, { n: 5 }]);
    await lancer.flush();
  }

  const page = await open(t, lancer, "/streams/web/dead-letters");
  await see(card(page, "Dead letters"), 'violates check constraint "small"');
  assert.deepEqual(await page.locator(".quoted").allTextContents(), ['{"n":-1}', '{"n":500}', '{"n":-2}']);

  await postgres.sql("alter table b drop constraint positive");
  await lancer.call("POST", "/streams/web/pause?sink=a");
  await button(page, "Replay").click();
  await see(page, "Sink b: 2 replayed, 0 left");
  await see(page.getByRole("alert"), /Sink a: .*paused/);
  assert.equal(await postgres.sql("select count(*) from b"), "6");
});

test("quarantined events are counted, listed, released and discarded", async (t) => {
  const lancer = await startLancer(t);
  await lancer.apply(`
stream: shop.eu
schema: {price: int, n: int}
rules:
  - {name: priced, check: invalid_count(price > 0) = 0, quarantine: true}
  - {name: "ana's", check: max(n) < 8, quarantine: true}`);
  await lancer.send(
    "shop.eu",
    times(10, (n) => ({ n, price: n < 3 ? -1 : 1 })),
  );
  await lancer.flush();

  const page = await open(t, lancer, "/streams/shop.eu");
  await link(card(page, "Path"), "quarantined").waitFor();
  assert.equal(await page.getByText("do not balance").count(), 0);
  await link(card(page, "Path"), "quarantined").click();
  await see(card(page, "Quarantine"), "5 events");

  await page.getByLabel("Rule", { exact: true }).selectOption("ana's");
  await row(page, "priced").first().waitFor({ state: "detached" });
  await confirm(button(page, "Release"), "Release");
  await see(page, "Sink warehouse: 2 released");
  await page.getByLabel("Rule", { exact: true }).selectOption("");
  await see(card(page, "Quarantine"), "3 events");
  await confirm(button(page, "Discard"), "Discard");
  await see(page, "Sink warehouse: 3 discarded");
  await see(page, "Nothing is quarantined");
  assert.deepEqual(await lancer.rows('select count(*) from "shop.eu"'), [[7]]);

  await tab(page, "Traffic").click();
  await see(card(page, "Path"), "2 released from quarantine · 3 discarded from quarantine");
});

test("events are erased after a count, and a damaged file is found on request", async (t) => {
  const lancer = await startLancer(t);
  await lancer.send(
    "web",
    times(10, (n) => ({ user: n < 3 ? "ada" : "bob" })),
  );
  await lancer.flush();
  const page = await open(t, lancer, "/streams/web/storage");

  const condition = page.getByLabel("Events for which this SQL is true");
  await condition.fill(`"user" = 'bob'`);
  await condition.press("Enter");
  await see(page, "Found 7 events");
  await condition.fill(`"user" = 'ada'`);
  await button(page, "Erase 7 events").waitFor({ state: "detached" });
  await condition.press("Enter");
  await confirm(button(page, "Erase 3 events"), "Erase for good");
  await see(page, "Erased 3 events");
  assert.deepEqual(await lancer.rows("select count(*) from web"), [[7]]);

  await button(page, "Verify").click();
  await see(item(page, "Sink warehouse"), "intact");
  await see(item(page, "Sink warehouse"), "holds 7 of 7 events");
  truncateSync(filesOf(lancer, /\.parquet$/)[0], 100);
  await button(page, "Verify").click();
  await see(item(page, "Sink warehouse").locator(".badge"), "damaged");
  await see(item(page, "Sink warehouse"), ".parquet");
});

test("a field that starts to arrive as another type is shown under Schema", async (t) => {
  const lancer = await startLancer(t);
  await lancer.send("web", [{ status: 200, user: { id: 1 } }]);
  await lancer.flush();
  await lancer.send(
    "web",
    times(3, () => ({ status: "teapot", user: { id: [1] } })),
  );
  const page = await open(t, lancer, "/streams/web/schema");
  const cells = async (field) => {
    await row(card(page, "Values that do not fit"), field).waitFor();
    return (await row(card(page, "Values that do not fit"), field).getByRole("cell").allTextContents()).slice(
      0,
      4,
    );
  };
  assert.deepEqual(await cells("status"), ['status "teapot"', "int", "string", "3"]);
  assert.deepEqual(await cells("user.id"), ["user.id [1]", "int", "list", "3"]);
});

test("yesterday and last week are laid over today, from real history", async (t) => {
  const lancer = await startLancer(t);
  await lancer.apply("stream: web");
  await lancer.stop("SIGTERM");
  // Two hours around this time of day: 2 events a second yesterday, and 7 a week ago.
  const past = `
    UPDATE streams SET body = json_set(body, '$.created_ms', ${Date.now() - 30 * 86_400_000});
    WITH RECURSIVE minutes(n) AS (SELECT -90 UNION ALL SELECT n + 1 FROM minutes WHERE n < 30)
    INSERT INTO counts
    SELECT streams.id, (${Math.floor(Date.now() / 60_000)} + n - days * 1440) * 60000, '_ledger', 0, 'accepted', 60 * rate
    FROM streams, minutes, (SELECT 1 AS days, 2 AS rate UNION SELECT 7, 7);`;
  const script = "import sqlite3, sys; sqlite3.connect(sys.argv[1]).executescript(sys.argv[2])";
  execFileSync("python3", ["-c", script, filesOf(lancer, /^catalog\.\w+$/)[0], past]);
  await lancer.start();

  const page = await open(t, lancer, "/streams/web");
  const chart = card(page, "Events");
  await see(chart, "Yesterday");
  await see(chart, "Last week");
  await chart.getByRole("img").press("Home");
  await chart.getByRole("img").press("ArrowRight");
  await see(chart.locator(".readout"), /^Yesterday2$/);
  await see(chart.locator(".readout"), /^Last week7$/);
  assert.equal(await page.getByText("made up").count(), 0);
});
