import assert from "node:assert/strict";
import { test } from "node:test";
import { button, link, open, row, see, signIn } from "./browser.js";
import { startLancer, times } from "./lancer.js";

test("an admin sees the whole audit log, an editor one stream's, and a reader none", async (t) => {
  const lancer = await startLancer(t, { hasTokens: true });
  await lancer.apply("stream: web-shop\nowner: ana\n---\nstream: payroll");
  await lancer.apply("stream: web-shop\nowner: ben");
  const editor = await lancer.createToken("cleo", "edit", ["web-*"]);
  const page = await open(t, lancer, "/");
  const refused = [];
  page.on("response", (response) => [400, 403].includes(response.status()) && refused.push(response.url()));

  await signIn(page, lancer.token);
  await link(page, "Audit log").click();
  await see(row(page, "create token"), "cleo: edit for web-*");
  const change = row(page, "changed stream web-shop");
  assert.doesNotMatch(await change.innerText(), /owner/);
  await change.locator("summary").click();
  await see(change.locator(".added"), "owner: ben");

  await link(change, "web-shop").click();
  await row(page, "payroll").waitFor({ state: "detached" });
  await page.getByRole("radio", { name: "7d" }).check();
  await page.getByLabel("Person or token").fill("cleo");
  await see(page, "There are no entries");
  assert.equal(page.url(), `${lancer.url}/audit-log?stream=web-shop&since=7d&by=cleo`);

  await page.goto("/audit-log?stream=payroll");
  await button(page, "Sign out").click();
  await signIn(page, editor);
  await see(page, "Choose one of your streams");
  await page.getByLabel("Stream", { exact: true }).selectOption("web-shop");
  await change.waitFor();
  assert.deepEqual(await page.locator("option").allTextContents(), ["Choose a stream", "web-shop"]);

  await button(page, "Sign out").click();
  await signIn(page, await lancer.createToken("viewer", "read"));
  await see(page, "The audit log needs the edit or admin scope");
  assert.equal(await link(page, "Audit log").count(), 0);
  assert.deepEqual(refused, []);
});

test("the audit log's pages skip none of the entries that share a time", async (t) => {
  const lancer = await startLancer(t);
  await lancer.apply(times(101, (n) => `template: t${n}`).join("\n---\n"));
  await lancer.apply("stream: web");
  const page = await open(t, lancer, "/audit-log");
  await see(page, "created stream web");
  await link(page, "Older").click();
  await link(page, "More").click();
  await see(page, "created template t100");
  assert.equal(await row(page, "created template").count(), 101);
  assert.equal(await row(page, "created stream").count(), 0);
  await link(page, "Newest").click();
  await see(page, "created stream web");
});
