import assert from "node:assert/strict";
import { test } from "node:test";
import { button, confirm, open, row, see } from "./browser.js";
import { startLancer } from "./lancer.js";

const HOUR_MS = 3_600_000;

test("silences", async (t) => {
  const lancer = await startLancer(t);
  await lancer.apply("stream: web\nrules: [{name: errors, check: max(status) < 500, by: [platform]}]");
  const page = await open(t, lancer, "/");
  await page.clock.setFixedTime(Date.now() - 5 * HOUR_MS);
  const [dialog, silence] = [page.getByRole("dialog"), button(page.locator(".rule-head"), "Silence")];
  const reasons = async () => (await lancer.get("/silences")).map(({ comment }) => comment).sort();

  await t.test("on a group's page mute only that group, until a time on the server's clock", async () => {
    await page.goto('/streams/web?rule=errors&group={"platform":"ios"}');
    await silence.click();
    await see(dialog, "This mutes only platform=ios");
    await page.getByLabel("Why").fill("first");
    await button(dialog, "Silence").click();
    await dialog.waitFor({ state: "detached" });
    const [{ group, until }] = await lancer.get("/silences");
    assert.deepEqual(group, { platform: "ios" });
    assert.equal(Math.round((Date.parse(until) - Date.now()) / HOUR_MS), 1);
  });

  await t.test("are replaced only once they have been shown", async () => {
    await silence.click();
    await see(dialog, "“first”");
    await page.getByLabel("Only for").uncheck();
    await see(dialog, "in every group");

    await lancer.call("POST", "/streams/web/silences", { rule: "errors", for: "2h", comment: "theirs" });
    await page.getByLabel("Why").fill("mine");
    await button(dialog, "Silence").click();
    await see(dialog, "ends in 2 h: “theirs”");
    assert.deepEqual(await reasons(), ["first", "theirs"]);
    await button(dialog, "Replace it").click();
    await dialog.waitFor({ state: "detached" });
    assert.deepEqual(await reasons(), ["first", "mine"]);
  });

  await t.test("are lifted one at a time", async () => {
    await page.goto("/alerts/silences");
    await button(row(page, "mine"), "Lift").dblclick({ delay: 100 });
    await button(dialog, "Cancel").click();
    await confirm(button(row(page, "mine"), "Lift"), "Lift");
    assert.deepEqual(await reasons(), ["first"]);
  });
});
