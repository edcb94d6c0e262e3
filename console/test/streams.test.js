import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { test } from "node:test";
import { setTimeout } from "node:timers/promises";
import { promisify } from "node:util";
import { button, card, item, link, open, row, see, tab, write } from "./browser.js";
import { startLancer, times, until } from "./lancer.js";

test("a stream is onboarded, from its name to its suggested rules", async (t) => {
  const lancer = await startLancer(t);
  const page = await open(t, lancer, "/", { permissions: ["clipboard-read", "clipboard-write"] });
  await see(page, "There are no streams yet");
  await link(page, "Add a stream").click();

  await page.getByLabel("The stream's name").fill("check out");
  assert(await button(page, "Continue").isDisabled());
  await page.getByLabel("The stream's name").fill("checkout");
  await button(page, "Continue").click();
  await see(page, "Waiting for the first event");

  const sending = item(page, "Send it events");
  await page.getByRole("radio", { name: "Agent" }).check();
  await see(sending, `lancer-agent --server '${lancer.url}' --stream checkout`);
  await page.getByRole("radio", { name: "Go" }).check();
  await see(sending, (await lancer.get("/server")).logstream);
  await page.getByRole("radio", { name: "curl" }).check();
  await button(sending, "Copy").click();
  await button(sending, "Copied").waitFor();
  const copied = await page.evaluate(() => navigator.clipboard.readText());
  await promisify(execFile)("sh", ["-c", copied], { env: { PATH: process.env.PATH } });
  await see(item(page, "Watch them arrive"), "platform=ios");
  await see(page, "Suggested from 1 event.");
  await see(page, "too few to go by");
  const recommended = item(page, "Accept its schema and rules").locator(".primary");
  assert.equal(await recommended.textContent(), "Look again");

  await lancer.send(
    "checkout",
    times(300, (n) => ({ user_id: n, platform: n % 2 ? "ios" : "web", status: 200 })),
  );
  await button(page, "Look again").click();
  await see(page, "Suggested from 301 events.");
  assert.equal(await recommended.textContent(), "Accept");
  await button(page, "Accept").click();

  await see(page.getByRole("navigation", { name: "Rules" }), "user_id");
  const columns = await lancer.get("/streams/checkout/schema");
  assert.equal(columns.find(({ name }) => name === "platform").source, "declared");
});

test("onboarding says why a first event could not be read", async (t) => {
  const lancer = await startLancer(t);
  const page = await open(t, lancer, "/new?stream=web");
  await lancer.send("web", ["{'n': 1}"]);
  await see(item(page, "Watch them arrive"), "1 event arrived, but could not be read: ");
  await see(item(page, "Watch them arrive"), "{'n': 1}");
  await lancer.send("web", [{ n: 2 }]);
  await see(item(page, "Watch them arrive"), "n=2");
});

test("a dead letter is replayed once the format is mended", async (t) => {
  const lancer = await startLancer(t);
  await lancer.apply("stream: jobs\nformat: {regex: '^(?<level>[A-Z]+) (?<message>.*)'}");
  await lancer.send("jobs", ["INFO started", "warn slow disk"]);
  await lancer.flush();

  const page = await open(t, lancer, "/streams/jobs");
  await link(card(page, "Path"), "dead letters").click();
  await see(card(page, "Dead letters"), "warn slow disk");
  await button(page, "Replay").click();
  await see(page, "0 replayed, 1 left");

  await link(page, "the stream's format").click();
  await write(page, "stream: jobs\nformat: {regex: '^(?<level>[A-Za-z]+) (?<message>.*)'}");
  await button(page, "Apply").click();
  await see(page, "Applied.");
  await tab(page, "Dead letters").click();
  await button(page, "Replay").click();
  await see(page, "1 replayed, 0 left");
  await see(page, "No dead letters");
  assert.deepEqual(await lancer.rows("select message from jobs order by 1"), [["slow disk"], ["started"]]);
});

test("a stream shows its ledger, producers, schema and live events", async (t) => {
  const lancer = await startLancer(t);
  await lancer.apply("stream: quiet\nowner: search-team\n---\nstream: web\nowner: edge-team");
  const producer = "0123456789abcdef".repeat(2);
  const events = times(7, (n) => ({ n, status: n === 4 ? 503 : 200 }));
  await lancer.send("web", events, `?producer=${producer}&seq=0&dropped=3`);
  await lancer.flush();

  const page = await open(t, lancer, "/");
  await see(row(page, "edge-team"), "30%");
  assert.deepEqual(await page.locator("tbody .name").allTextContents(), ["web", "quiet"]);
  await page.getByRole("searchbox").fill("edge");
  await link(page, "quiet").waitFor({ state: "detached" });
  await link(page, "web").click();

  const counted = (label) => card(page, "Path").locator("dl > div", { hasText: label }).locator("dd");
  const counts = ["sent", "missing", "accepted", "delivered"].map((label) => counted(label).textContent());
  assert.deepEqual(await Promise.all(counts), ["10", "3", "7", "7"]);
  await card(page, "Events").locator("canvas").waitFor();
  assert.equal(await page.getByText("made up").count(), 0);

  const isPaused = async () => Object.values((await lancer.get("/streams/web/audit")).sinks)[0].paused;
  await button(page, "Pause").click();
  await until(isPaused);
  await button(page, "Resume").click();
  await until(async () => !(await isPaused()));

  await tab(page, "Producers").click();
  await see(row(page, producer), "active");

  await tab(page, "Events").click();
  await see(page, "n=6");
  await page.getByRole("searchbox").fill("status>=500");
  await button(page, "Live").click();
  await see(page, "all 1 shown; following");
  await lancer.send("web", [
    { n: 7, status: 200 },
    { n: 8, status: 500, region: "eu" },
  ]);
  await see(page, "region=eu");
  assert.equal(await page.locator(".hit").count(), 2);

  await tab(page, "Schema").click();
  await see(row(card(page, "Changes"), "region"), "added as string");

  await page.goto("/streams/quiet");
  await see(card(page, "End-to-end delay"), "Nothing in this range yet");
});

test("onboarding finds a burst that is over", async (t) => {
  const lancer = await startLancer(t);
  await lancer.send(
    "web",
    times(12_000, (n) => ({ n })),
  );
  // At the rate that this makes, the last 200 events would have taken at most 2 seconds.
  await setTimeout(3_000);
  const page = await open(t, lancer, "/new?stream=web");
  await link(item(page, "Watch them arrive"), "Search all of its events").click();
  await see(page, "12,000 events");
});

test("old data is marked while a newly chosen range loads", async (t) => {
  const lancer = await startLancer(t);
  await lancer.apply("stream: web");
  const page = await open(t, lancer, "/streams/web?compare=off");
  await card(page, "Events").waitFor();
  const opacity = () => page.locator(".charts").evaluate((charts) => getComputedStyle(charts).opacity);

  const held = new Promise((resolve) => page.route(/since=7d/, resolve, { times: 1 }));
  await page.getByRole("radio", { name: "7d" }).check();
  await see(page, "Loading your choice");
  await until(async () => (await opacity()) < 0.5);
  await (await held).continue();
  await page.getByText("Loading your choice").waitFor({ state: "detached" });
  assert.equal(await opacity(), "1");
});

test("a page says when the server is away, and recovers by itself", async (t) => {
  const lancer = await startLancer(t);
  await lancer.apply("stream: web");
  const page = await open(t, lancer, "/streams/typo");
  await see(page, "This stream cannot be shown");
  await link(page, "See all streams").click();
  await link(page, "web").waitFor();

  await lancer.stop();
  await see(page, "The server cannot be reached");
  assert(await link(page, "web").isVisible());
  await lancer.start();
  await lancer.apply("stream: later");
  await link(page, "later").waitFor();
  assert.equal(await page.getByText("The server cannot be reached").count(), 0);
});
