import assert from "node:assert/strict";
import { test } from "node:test";
import { button, card, editor, item, link, open, row, see, signIn, tab, write } from "./browser.js";
import { startLancer, times, until } from "./lancer.js";

const spec = (check) => `stream: web\nwindow: 1s\nrules:\n  - name: errors\n    check: ${check}\n`;
const errorsBelow = (percent) => spec(`percent_if(status >= 500) < ${percent}%`);

async function threshold(lancer) {
  return (await lancer.get("/streams/web/rules")).find(({ rule }) => rule === "errors").thresholds[0];
}

async function openAs(t, lancer, name, path) {
  const page = await open(t, lancer, path);
  await signIn(page, await lancer.createToken(name, "admin"));
  return page;
}

test("a rule is edited, backtested, applied and rolled back", async (t) => {
  const lancer = await startLancer(t, { hasTokens: true });
  await lancer.apply(errorsBelow(50));
  await until(async () => {
    await lancer.send(
      "web",
      times(10, (n) => ({ status: n < 2 ? 500 : 200 })),
    );
    return (await lancer.get("/streams/web/results?rule=errors")).some(({ verdict }) => verdict === "pass");
  });
  const page = await openAs(t, lancer, "ana", "/streams/web?rule=errors");
  await link(page, "Edit rule").click();

  await write(page, spec("percent_iff(status >= 500) < 5%"));
  await see(card(page, "Changes").getByRole("alert"), "percent_iff");
  assert.match(await page.locator(".bad-line").textContent(), /percent_iff/);
  assert(await button(page, "Apply").isDisabled());

  await write(page, errorsBelow(5));
  await see(card(page, "Changes").locator(".added"), "< 5%");
  await button(page, "Backtest").click();
  await see(card(page, "Backtest"), "the value was 20%");
  assert.equal(await threshold(lancer), 50);

  await button(page, "Apply").click();
  await see(page, "Applied.");
  assert.equal(await threshold(lancer), 5);

  await tab(page, "History").click();
  await see(item(page, "Revision 2"), "by ana");
  await button(item(page, "Revision 1"), "Roll back to this").click();
  await see(page.getByRole("dialog").locator(".added"), "< 50%");
  await button(page, "Roll back").click();
  await see(item(page, "Revision 3"), "by ana");
  assert.equal(await threshold(lancer), 50);
});

test("two editors cannot overwrite each other unawares", async (t) => {
  const lancer = await startLancer(t, { hasTokens: true });
  await lancer.apply(errorsBelow(50));
  const ana = await openAs(t, lancer, "ana", "/streams/web/edit");
  const ben = await openAs(t, lancer, "ben", "/streams/web/edit");
  await write(ana, errorsBelow(10));
  await write(ben, errorsBelow(20));

  // Ben's request is held until Ana's is in, so that only the server can know of the conflict.
  await see(card(ben, "Changes").locator(".added"), "< 20%");
  const held = new Promise((resolve) => ben.route("**/v1/apply", resolve, { times: 1 }));
  await button(ben, "Apply").click();
  const request = await held;
  await button(ana, "Apply").click();
  await see(ana, "Applied.");
  await request.continue();

  await see(card(ben, "Conflict"), "by ana");
  await see(card(ben, "Conflict").locator(".added"), "< 10%");
  assert.equal(await threshold(lancer), 10);
  assert(await button(ben, "Apply").isDisabled());

  ben.once("dialog", (leaving) => leaving.accept());
  await ben.reload();
  await see(editor(ben), "< 20%");
  await button(ben, "Go on with my text").click();
  await button(ben, "Apply").click();
  await see(ben, "Applied.");
  assert.equal(await threshold(lancer), 20);
  await see(editor(ana), "< 20%");
});

test("an alert opens the failure of its own group", async (t) => {
  const lancer = await startLancer(t);
  await lancer.apply(`${errorsBelow(5)}    by: [svc]`);
  const events = ["aaa", "zzz"].flatMap((svc) => times(10, () => ({ svc, status: 500 })));
  await lancer.sendUntilFiring("web", events);
  const page = await open(t, lancer, "/");
  const why = card(page, "Why it failed");
  const facts = why.locator("header .muted");

  for (const group of ["svc=aaa", "svc=zzz"]) {
    await page.goto("/alerts/history");
    await link(row(page, group).first(), "web: errors").click();
    await see(facts, group);
  }
  await link(page, "Show every group").click();
  await why.getByRole("option", { name: "svc=aaa" }).first().waitFor({ state: "attached" });

  await page.goto("/");
  await lancer.sendUntilFiring("web", events);
  await page.getByRole("link", { name: "for svc=zzz" }).click();
  await see(facts, "svc=zzz");

  await page.goto('/streams/web/rules?rule=errors&group={"svc":"mmm"}');
  await see(page, "no failure of svc=mmm in this range");
  await page.goto("/streams/web/rules?rule=errors&group={");
  await why.waitFor();
});

test("a rule opens on a range that holds its window, its last result, or a report's day", async (t) => {
  const lancer = await startLancer(t);
  await lancer.apply(`${errorsBelow(5)}  - {name: daily, check: count() > 0, window: 1d}`);
  await lancer.sendUntilFiring("web", [{ status: 500 }]);
  const [{ since }] = await lancer.get("/alerts");
  const page = await open(t, lancer, "/streams/web?rule=errors");
  const onRange = (name) => page.getByRole("radio", { name, exact: true, checked: true }).waitFor();
  await onRange("1h");
  await page.getByRole("radio", { name: "15m" }).check();
  await page.getByRole("navigation", { name: "Rules" }).getByText("daily").click();
  await onRange("7d");

  // The server's answers are dated later, which makes the results old.
  let aheadMs = 3 * 3_600_000;
  await page.route("**/v1/**", async (route) => {
    const response = await route.fetch();
    const date = new Date(Date.now() + aheadMs).toUTCString();
    await route.fulfill({ response, headers: { ...response.headers(), date } });
  });
  await page.goto("/streams/web?rule=errors");
  await onRange("6h");
  aheadMs = 10 * 86_400_000;
  await page.goto(`/reports?day=${since.slice(0, 10)}`);
  assert.match(await link(page, "errors").getAttribute("href"), /since=14d/);
  await page.unrouteAll({ behavior: "ignoreErrors" });
});
