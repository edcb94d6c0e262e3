import assert from "node:assert/strict";
import { test } from "node:test";
import { button, card, confirm, link, open, row, see, tab } from "./browser.js";
import { startLancer, until } from "./lancer.js";

test("the demo", async (t) => {
  const lancer = await startLancer(t, { flags: ["--demo"] });

  await t.test("labels the history that it makes up", async (t) => {
    await until(async () => (await lancer.get("/streams")).length === 3);
    const page = await open(t, lancer, "/streams/playback");
    await see(page, "The history from before the demo started is made up");
    for (const title of ["Events", "Bytes", "Loss", "End-to-end delay", "Processing time"]) {
      await see(card(page, title), "Yesterday (made up)");
      await see(card(page, title), "Last week (made up)");
    }
    await card(page, "Events").getByRole("img").press("Home");
    await see(card(page, "Events").locator(".readout strong"), "made up");
  });

  await t.test("leads from its alert to the guilty version's events in three clicks", async (t) => {
    const page = await open(t, lancer, "/");
    await page.getByRole("link", { name: /Alerts \d firing/ }).click();
    await link(page, "playback: user-id-present").click();
    const guilty = card(page, "Why it failed").getByRole("listitem").first();
    assert.equal(await guilty.locator(".culprit").textContent(), "app_version 8.20.0");
    await link(page, "Watch these events").click();

    await see(card(page, "Live events"), "app_version=8.20.0");
    const events = await card(page, "Live events").locator("summary").allTextContents();
    assert.deepEqual(
      events.filter((event) => !event.includes("platform=ios") || event.includes("user_id=")),
      [],
    );
  });

  await t.test("opens the link in an alert, whose query finds the same version", async (t) => {
    const page = await open(t, lancer, "/streams/playback?rule=user-id-present");
    await see(card(page, "Value"), "Fails at 10%");
    await see(row(card(page, "Last window"), "platform=ios"), "fail");
    await see(row(card(page, "Last window"), "platform=android"), "pass");
    await see(page.getByRole("group", { name: "Samples" }), "8.20.0");
    await link(page, "Query them").first().click();
    await see(card(page, "Result"), "8.20.0");
  });

  await t.test("silences the alert, lifts that, and has it in the history", async (t) => {
    const page = await open(t, lancer, "/alerts");
    await button(row(page, "user-id-present"), "Silence").click();
    await page.getByLabel("Why").fill("8.20.1 is on its way");
    await button(page.getByRole("dialog"), "Silence").click();
    await page.getByRole("link", { name: "Silence ends" }).click();
    await see(page, "8.20.1 is on its way");
    const [{ stream, rule, group }] = await lancer.get("/silences");
    assert.deepEqual([stream, rule, group], ["playback", "user-id-present", { platform: "ios" }]);

    await confirm(button(page, "Lift"), "Lift");
    await see(page, "Nothing is silenced");
    await tab(page, "History").click();
    await see(row(page, "user-id-present"), "firing");
  });

  await t.test("opens the link in a report", async (t) => {
    const day = (await lancer.get("/alerts"))
      .find(({ rule }) => rule === "user-id-present")
      .since.slice(0, 10);
    const page = await open(t, lancer, `/reports?day=${day}`);
    await see(row(page, "video-team"), "user-id-present failed in");
    assert.equal(await page.getByLabel("Day", { exact: true }).inputValue(), day);

    await page.goto(`/reports?day=${new Date(Date.parse(day) - 2 * 86_400_000).toISOString().slice(0, 10)}`);
    await see(page, "Nothing was recorded on this day");
  });

  await t.test("shows its node and where each stream is", async (t) => {
    const [{ node }] = (await lancer.get("/status")).nodes;
    const page = await open(t, lancer, "/cluster");
    await see(row(card(page, "Nodes"), node), "up");
    await see(row(card(page, "Placements"), "orders"), node);
    await see(row(card(page, "Placements"), "orders"), "small");
  });
});
