// A link from an alert leads to exactly that alert's evidence. Events bring their own times, so minutes pass at once.

import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { button, card, confirm, link, open, row, see } from "./browser.js";
import { startLancer, times, until } from "./lancer.js";

const MINUTE_MS = 60_000;
const thisMinuteMs = () => Math.floor(Date.now() / MINUTE_MS) * MINUTE_MS;

/** `perMinute` events for each minute from `from` up to `to`, which are counted from `startMs`. */
const minutes = (startMs, [from, to], perMinute, make) =>
  times((to - from) * perMinute, (n) => {
    const minute = from + Math.floor(n / perMinute);
    return { ts: new Date(startMs + minute * MINUTE_MS + (n % perMinute)), ...make(minute, n % perMinute) };
  });

const column = async (scope, name) => {
  const at = (await scope.locator("th").allTextContents()).indexOf(name);
  return scope.locator(`td:nth-child(${at + 1})`).allTextContents();
};

const HEAD = "stream: web\ntime: {field: ts}\nclock: event\ngrace: 0s\n";

// They mostly wait for timers, so they run side by side.
describe("evidence", { concurrency: true }, () => {
  test("a past alert of one group", { concurrency: 1 }, async (t) => {
    const lancer = await startLancer(t);
    await lancer.apply(
      `${HEAD}rules: [{name: errors, check: percent_if(status >= 500) < 10%, by: [platform]}]`,
    );
    // The web always fails. iOS fails in minute 3 for version 1, and in minute 6 for version 2.
    const startMs = thisMinuteMs() - 180 * MINUTE_MS;
    const event = (minute, n) => {
      const [platform, version] = [n % 2 ? "ios" : "web", `v${Math.floor(n / 2) % 4}`];
      const isBad = platform === "web" || version === { 3: "v1", 6: "v2" }[minute];
      return { platform, version, minute, status: isBad ? 500 : 200 };
    };
    const changes = async () =>
      (await lancer.get("/alerts/history")).filter(({ group }) => group.platform === "ios").length;
    for (const [at, span] of [
      [0, 5],
      [5, 6],
      [6, 8],
      [8, 10],
    ].entries()) {
      await lancer.send("web", minutes(startMs, span, 160, event));
      await until(async () => (await changes()) === at + 1);
    }

    const page = await open(t, lancer, "/alerts/history", { timezoneId: "UTC" });
    const why = card(page, "Why it failed");
    const began = new Date(startMs + 3 * MINUTE_MS).toISOString().slice(0, 19).replace("T", " ");

    await t.test("shows its start and its length, and opens its own failure", async () => {
      const resolved = row(page, "platform=ios").filter({ hasText: "resolved" }).filter({ hasText: began });
      await see(resolved, "1 min");
      await link(resolved, "web: errors").click();
      await see(why, `${began} · platform=ios · 25% in 80 rows`);
      assert.equal(await why.locator(".culprit", { hasText: "version" }).textContent(), "version v1");
      await page.getByRole("radio", { name: "6h", checked: true }).waitFor();
    });

    await t.test("draws that group's own worst windows, however many share a point", async () => {
      await page.getByRole("radio", { name: "14d" }).check();
      await page.getByText("Loading your choice").waitFor({ state: "detached" });
      const chart = card(page, "Value");
      await until(async () => {
        await chart.getByRole("img").press("Home");
        const first = await chart.locator(".readout").textContent();
        await chart.getByRole("img").press("End");
        return /platform=ios25%/.test(first + (await chart.locator(".readout").textContent()));
      });
      assert.equal(await chart.getByText("platform=web").count(), 0);
    });

    await t.test("queries only the failing rows of that window and group", async () => {
      await link(why, "Query them").click();
      await see(card(page, "Result"), "20 rows");
      for (const [name, value] of Object.entries({ platform: "ios", status: "500", minute: "3" })) {
        assert.deepEqual(await column(card(page, "Result"), name), Array(20).fill(value));
      }
      await page.goBack();
    });

    await t.test("watches only that group's failing rows", async () => {
      await link(why, "Watch these events").click();
      await lancer.send(
        "web",
        minutes(startMs, [9, 10], 8, (_, n) => ({ ...event(3, n), minute: 9 })),
      );
      await see(card(page, "Live events"), "minute=9");
      const events = await card(page, "Live events").locator("summary").allTextContents();
      assert.deepEqual(
        events.filter((text) => !/platform=ios.*status=500/.test(text)),
        [],
      );
      await page.goBack();
    });

    await t.test("gives a failure that is not there no stand-in", async () => {
      const own = page.url();
      await page.goto("/streams/web?rule=errors&window=2020-01-01T00:00:00Z");
      await see(why, "The failure that this link names is not there");
      assert.equal(await why.locator(".grid").count(), 0);
      await link(why, "Show the newest failure").click();
      await see(why.locator("header .muted"), "platform=web");
      await why.getByLabel("Failure").selectOption({ label: `${began} platform=ios` });
      await see(why.locator(".culprit"), "v1");
      await page.goto(own);
    });

    await t.test("keeps its evidence when the rule is removed", async () => {
      await lancer.apply(HEAD);
      await page.reload();
      await see(page, "There is no rule errors now");
      await see(why.locator(".culprit"), "v1");
    });
  });

  test("an old failure is drawn against the threshold that it failed", async (t) => {
    const lancer = await startLancer(t);
    const spec = (limit) => `stream: web\nwindow: 1s\nrules: [{name: slow, check: max(ms) < ${limit}}]`;
    await lancer.apply(spec(10));
    await lancer.sendUntilFiring("web", [{ ms: 50 }]);
    await lancer.apply(spec(90));
    await until(async () => {
      await lancer.send("web", [{ ms: 50 }]);
      return (await lancer.get("/alerts")).length === 0;
    });

    const page = await open(t, lancer, "/alerts/history");
    await link(row(page, "resolved"), "web: slow").click();
    await see(card(page, "Why it failed"), "max(ms) < 10");
    await page.getByRole("radio", { name: "15m" }).check();
    await see(card(page, "Value"), "Fails at 90, earlier at 10");
  });

  test("the learned checks and anomaly_score show what was expected", async (t) => {
    const lancer = await startLancer(t);
    await lancer.apply(`${HEAD}rules: [{name: steady, check: anomaly_score(avg(price)) < 6}]`);
    const startMs = thisMinuteMs() - 100 * MINUTE_MS;
    const event = (minute, n) => {
      const platform = ["ios", "web", "tv"][n % 3];
      return {
        platform,
        price: 10 + ((7 * minute) % 5),
        user_id: minute >= 70 && platform === "ios" ? null : 1000 + 7 * n + minute,
      };
    };
    await lancer.send("web", minutes(startMs, [0, 76], 200, event));
    const isFiring = async () => (await lancer.get("/alerts")).some(({ rule }) => rule === "lancer.learned");
    await until(isFiring);

    const page = await open(t, lancer, "/alerts");
    const alert = row(page, "nulls in user_id");
    await see(alert, "of the failing rows have platform ios");
    assert.doesNotMatch(await alert.textContent(), /unusual_count/);
    await link(alert, "web: nulls in user_id").click();
    await see(card(page, "Why it failed").locator(".notice"), "user_id");
    await card(page, "Rows").getByRole("img").press("End");
    await see(card(page, "Rows").locator(".readout"), /200, expected [\d.]+ to [\d.]+/);

    await confirm(button(page, "This is expected"), "Expect it");
    await see(page, "Expected from the next window on");
    let minute = 76;
    await until(async () => {
      if (minute < 99) await lancer.send("web", minutes(startMs, [minute, ++minute], 200, event));
      return !(await isFiring());
    });

    await page.goto("/streams/web?rule=steady&since=6h");
    await card(page, "Value").getByRole("img").first().press("End");
    await see(card(page, "Value").locator(".readout"), /expected [\d.]+ to [\d.]+/);
    await see(card(page, "Value"), "Expected range");
    await see(card(page, "Value"), "Fails at 6");
  });

  test("a rule's page has its schedule", async (t) => {
    const lancer = await startLancer(t);
    const day = new Date(Date.now() + 3 * 86_400_000).toLocaleDateString("en-US", { weekday: "short" });
    await lancer.apply(
      `stream: web\nrules: [{name: busy, check: count() > 0, window: 2s, every: 1s, during: ${day}}]`,
    );
    const page = await open(t, lancer, "/streams/web?rule=busy");
    await see(page.locator(".rule-head"), `over 2s · every 1s · during ${day}`);
    await see(card(page, "Last window"), "off hours");
  });
});
