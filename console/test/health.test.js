// What is broken is shown as broken, and what is not known as unknown.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { describe, test } from "node:test";
import { button, card, item, link, open, row, see, tab } from "./browser.js";
import { freePort, startLancer, times, until } from "./lancer.js";

const tile = (page, label) => page.locator(".tiles > div", { hasText: label }).locator("dd");
const cell = (scope, title) => scope.locator(`td[data-title="${title}"]`);

// They mostly wait for timers, so they run side by side.
describe("health", { concurrency: true }, () => {
  test("the cluster page and the overview, with each role missing", { concurrency: 1 }, async (t) => {
    const lancer = await startLancer(t);
    await lancer.apply("stream: web\nrules: [count() >= 0]");
    await lancer.send("web", [{ n: 1 }]);
    const page = await open(t, lancer, "/cluster");
    const placement = row(card(page, "Placements"), "web");
    await see(cell(placement, "Checking"), "exact");

    await t.test("a paused sink", async () => {
      await lancer.call("POST", "/streams/web/pause");
      await page.reload();
      await see(placement, "Sink warehouse is paused");
      await see(page.locator(".notice"), "paused");
      await lancer.call("POST", "/streams/web/resume");
    });

    async function expectMissing(role, problem, unknowns) {
      await page.goto("/cluster");
      await see(tile(page, "Nodes up"), `no ${role} node`);
      await tile(page, "Nodes up").locator(".bad").waitFor();
      await see(page.locator(".notice"), role);
      for (const title of unknowns) await see(cell(placement, title), "unknown");
      await page.goto("/");
      await see(row(page, "web"), problem);
      assert.equal(await row(page, "web").locator(".badge.good").count(), 0);
    }

    await t.test("no gateway", async () => {
      await lancer.restart(["--roles", "collector,quality,console"]);
      await expectMissing("gateway", "gateway", []);
    });

    await t.test("no quality node", async () => {
      await lancer.restart(["--roles", "gateway,collector,console"]);
      await expectMissing("quality", "no worker checks it", ["Checking", "Rule lag"]);
    });

    // Only a cluster, with Kafka, can be without one. So real answers are edited to what it would say.
    await t.test("no collector", async () => {
      const [status, [overview]] = [await lancer.get("/status"), await lancer.get("/overview")];
      const uncounted = { rate: null, sink_lag: null };
      Object.assign(status, { missing_roles: ["collector"], warnings: ["no node has the collector role"] });
      Object.assign(status.streams[0], uncounted, { collectors: [] });
      Object.assign(overview, uncounted, { problems: ["no collector counts or delivers it"] });
      await page.route("**/v1/status", (route) => route.fulfill({ json: status }));
      await page.route("**/v1/overview", (route) => route.fulfill({ json: [overview] }));
      await expectMissing("collector", "no collector", ["Events", "Sink lag"]);
      for (const label of [/^Events/, "Sink lag"]) await see(tile(page, label), "unknown");
    });
  });

  test("a server that is frozen is not shown as up, and the page recovers with it", async (t) => {
    const lancer = await startLancer(t);
    const page = await open(t, lancer, "/cluster");
    const state = card(page, "Nodes").locator(".badge");
    await see(state, "up");

    lancer.signal("SIGSTOP");
    await see(page, "The server does not answer");
    assert.equal(await state.textContent(), "unknown");
    await see(tile(page, "Nodes up"), "unknown");
    lancer.signal("SIGCONT");
    await see(state, "up");
  });

  test("onboarding and the live views go on after a restart", async (t) => {
    const lancer = await startLancer(t);
    await lancer.apply("stream: web");
    const onboarding = await open(t, lancer, "/new?stream=web");
    const explore = await open(t, lancer, "/explore?live=1");
    const watch = await open(t, lancer, "/streams/web/events?where=n > 1");
    await see(onboarding, "Waiting for the first event");
    await see(explore, "Any that arrive will be shown");
    await see(watch, "Waiting for the next");

    await lancer.stop("SIGTERM");
    for (const page of [onboarding, explore, watch]) await page.getByRole("alert").first().waitFor();
    await lancer.start();
    await lancer.send("web", [{ n: 1 }, { n: 2 }]);
    for (const page of [onboarding, explore, watch]) {
      await see(page, "n=2");
      await page.getByRole("alert").first().waitFor({ state: "detached" });
    }
    assert.equal(await watch.getByText("n=1").count(), 0);
    await see(item(onboarding, "Accept its schema and rules"), "Suggested from 2 events");
  });

  test("the overview ranks by harm, and tells of a failing receiver", async (t) => {
    const hook = createServer((_, response) => response.writeHead(500).end());
    await once(hook.listen(0, "127.0.0.1"), "listening");
    t.after(() => hook.close().closeAllConnections());
    const lancer = await startLancer(t);
    await lancer.apply(`
receiver: pager
webhook: http://127.0.0.1:${hook.address().port}
---
stream: a-malformed
---
stream: b-paged
window: 1s
notify: pager
rules: [max(status) < 500]
---
stream: c-lossy
---
stream: d-dead
sinks: {db: {type: postgres, url: "postgres://lancer@127.0.0.1:${await freePort()}/none"}}`);
    await lancer.send("a-malformed", ["{"]);
    await lancer.send(
      "c-lossy",
      times(75, (n) => ({ n })),
      `?producer=${"ab".repeat(16)}&seq=0&dropped=25`,
    );
    await lancer.send("d-dead", [{ n: 1 }]);
    for (const stream of ["a-malformed", "c-lossy"]) await lancer.call("POST", `/flush?stream=${stream}`);
    await lancer.sendUntilFiring("b-paged", [{ status: 500 }]);

    const page = await open(t, lancer, "/");
    await see(row(page, "b-paged"), /receiver pager/);
    await see(row(page, "d-dead"), /sink db/);
    const names = await page.locator("tbody .name").allTextContents();
    assert.deepEqual(names.slice(0, 2).sort(), ["c-lossy", "d-dead"]);

    await page.goto("/alerts");
    await tab(page, "Receivers").click();
    await see(row(page, "pager"), "failing");
    await see(row(page, "pager"), "500");
  });

  test("the producers' table has what came, what is missing, and the host", async (t) => {
    const lancer = await startLancer(t);
    const producer = "ab".repeat(16);
    await lancer.send(
      "web",
      times(10, (n) => ({ n })),
      `?producer=${producer}&seq=0`,
    );
    await lancer.send(
      "web",
      times(10, (n) => ({ n })),
      `?producer=${producer}&seq=10&dropped=25`,
    );
    await lancer.flush();
    const page = await open(t, lancer, "/streams/web/producers");
    const figures = ["Host", "Events", "Missing"].map((title) =>
      cell(row(page, producer), title).textContent(),
    );
    assert.deepEqual(await Promise.all(figures), ["–", "20", "25"]);
  });

  test("a report keeps a deleted stream, and refuses a day that does not exist", async (t) => {
    const lancer = await startLancer(t);
    await lancer.send(
      "web",
      times(3, (n) => ({ n })),
    );
    await lancer.flush();
    const day = (await lancer.rows("select _received from web"))[0][0].slice(0, 10);
    await lancer.call("DELETE", "/streams/web");
    await until(async () => (await lancer.get("/streams")).length === 0);

    const page = await open(t, lancer, `/reports?day=${day}`);
    await see(cell(row(page, "deleted"), "Events"), "3");
    assert.equal(await link(page, "web").count(), 0);

    await page.goto("/reports?day=2026-02-30");
    await see(page, "There is no such day");
    await page.getByRole("alert").waitFor();
    assert.equal(await page.getByText("March").count(), 0);
    await button(page, "Today").click();
    await see(page, "in each stream's own zone");
  });
});
