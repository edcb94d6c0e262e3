import assert from "node:assert/strict";
import { test } from "node:test";
import { button, card, editor, link, open, see, signIn, tab, write } from "./browser.js";
import { startLancer } from "./lancer.js";

test("signing in takes a token that can read, and lasts until it is revoked", async (t) => {
  const lancer = await startLancer(t, { hasTokens: true });
  await lancer.apply("stream: web");
  const page = await open(t, lancer, "/streams/web/schema");

  await signIn(page, "not-a-token");
  await see(page.getByRole("alert"), /token/);
  await signIn(page, await lancer.createToken("app", "ingest"));
  await see(page, "That token can only send events");

  const token = await lancer.createToken("viewer", "read");
  await signIn(page, token);
  await card(page, "Columns").waitFor();
  await page.reload();
  await button(page, "Sign out").click();
  await page.reload();

  await signIn(page, token);
  await card(page, "Columns").waitFor();
  await lancer.call("DELETE", "/tokens/viewer");
  await see(page, "You have been signed out: the token is wrong, or has been revoked");
});

test("signing out leaves no SQL for the next token", async (t) => {
  const lancer = await startLancer(t, { hasTokens: true });
  const page = await open(t, lancer, "/sql");
  await signIn(page, lancer.token);
  await write(page, "select 'private'");
  await button(page, "Run").click();
  await see(card(page, "Result"), "private");
  await button(page, "Sign out").click();

  await signIn(page, await lancer.createToken("viewer", "read"));
  assert.doesNotMatch(await editor(page).textContent(), /private/);
  assert.equal(page.url(), `${lancer.url}/sql`);
});

test("signing out signs out the browser's other tabs, even one that was away", async (t) => {
  const lancer = await startLancer(t, { hasTokens: true });
  const tabs = [await open(t, lancer, "/sql")];
  for (const path of ["/sql", "/"]) {
    tabs.push(await tabs[0].context().newPage());
    await tabs.at(-1).goto(path);
  }
  for (const page of tabs) {
    await signIn(page, lancer.token);
    await button(page, "Sign out").waitFor();
  }
  const [first, second, away] = tabs;
  await write(second, "select 'private'");
  await away.goto("/assets/licenses.txt");

  await button(first, "Sign out").click();
  await signIn(second, lancer.token);
  assert.doesNotMatch(await editor(second).textContent(), /private/);
  await away.goto("/");
  await button(away, "Sign in").waitFor();
});

test("a revoked token leaves neither its SQL nor its draft for the next", async (t) => {
  const lancer = await startLancer(t, { hasTokens: true });
  await lancer.apply("stream: web");
  const page = await open(t, lancer, "/streams/web/edit");
  await signIn(page, await lancer.createToken("ana", "admin"));
  await write(page, "stream: web\nowner: private");
  await link(page, "SQL").click();
  await write(page, "select 'private'");
  await button(page, "Run").click();
  await see(card(page, "Result"), "private");

  await lancer.call("DELETE", "/tokens/ana");
  await see(page, "You have been signed out: the token is wrong, or has been revoked");
  assert.doesNotMatch(await page.evaluate(() => location.href + JSON.stringify(sessionStorage)), /private/);
  await signIn(page, await lancer.createToken("ben", "admin"));
  assert.doesNotMatch(await editor(page).textContent(), /private/);
  await page.goto("/streams/web/edit");
  assert.doesNotMatch(await editor(page).textContent(), /private/);
});

test("a read-only token sees its own streams, and is offered no change", async (t) => {
  const lancer = await startLancer(t, { hasTokens: true });
  await lancer.apply("stream: payroll\n---\nstream: web");
  await lancer.apply("stream: web\nwindow: 1s\nrules: [max(status) < 500]");
  await lancer.sendUntilFiring("web", [{ status: 503 }]);
  const page = await open(t, lancer, "/");
  await signIn(page, await lancer.createToken("viewer", "read", ["web"]));
  const refused = [];
  page.on("response", (response) => response.status() === 403 && refused.push(response.url()));

  await see(page, "Read-only");
  await link(page, "web").waitFor();
  assert.equal(await page.getByText("payroll").count(), 0);
  assert.equal(await link(page, "Add a stream").count(), 0);
  await link(page, "web").click();
  assert(await button(page, "Pause").isDisabled());
  await tab(page, "Rules").click();
  assert(await button(page, "Silence").isDisabled());
  await tab(page, "Dead letters").click();
  await see(page, "Dead letters need the admin scope");
  await tab(page, "Storage").click();
  await page.getByLabel("Events for which this SQL is true").fill("true");
  assert(await button(page, "Count them").isDisabled());
  await tab(page, "History").click();
  assert(await button(page, "Roll back to this").isDisabled());

  await tab(page, "Edit").click();
  await write(page, "stream: web\nwindow: 1s\nrules: [max(status) < 400]");
  await button(page, "Backtest").click();
  await see(card(page, "Backtest"), "the value was 503");
  assert(await button(page, "Apply").isDisabled());

  await link(page, "Cluster").click();
  await link(card(page, "Placements"), "web").waitFor();
  await link(page, "SQL").click();
  await card(page, "Streams").getByText("web").waitFor();
  assert.deepEqual(refused, []);
  await write(page, "select * from payroll");
  await button(page, "Run").click();
  await see(page.getByRole("alert"), "payroll");
  assert.deepEqual(refused, [`${lancer.url}/v1/query`]);
});
