// Company sign-in, and what a person's groups allow.

import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { button, card, confirm, editor, link, open, row, see, signIn, tab, write } from "./browser.js";
import { providerButton, signInAs, startCompany } from "./company.js";
import { until } from "./lancer.js";

const signedIn = async (lancer) => (await lancer.get("/tokens")).map(({ name }) => name);

// They often wait for the page to poll, so they run side by side.
describe("company sign-in", { concurrency: 3 }, () => {
  test("signing in leads to the wanted page and leaves no code, and signing out ends it", async (t) => {
    const lancer = await startCompany(t);
    await lancer.apply("stream: web");
    const page = await open(t, lancer, "/streams/web/schema?q=time");
    await page.getByLabel("Stay signed in").check();
    await signInAs(page, "ana.staff");
    await card(page, "Columns").waitFor();
    await see(page, "ana@example.com");
    assert.equal(page.url(), `${lancer.url}/streams/web/schema?q=time`);
    const visited = await page.evaluate(() => navigation.entries().map(({ url }) => url));
    assert.doesNotMatch(visited.join(), /login|code/);
    assert.doesNotMatch(await page.evaluate(() => JSON.stringify(sessionStorage)), /verifier/);

    const other = await page.context().newPage();
    await other.goto("/");
    await button(other, "Sign out").click();
    await providerButton(page).waitFor();
    await until(async () => (await signedIn(lancer)).length === 0);
    assert.equal(await page.locator(".notice").count(), 0);

    await signIn(page, lancer.token);
    await card(page, "Columns").waitFor();
  });

  test("a sign-in that fails says why, and one with another state is refused", async (t) => {
    const lancer = await startCompany(t);
    const page = await open(t, lancer, "/login?state=x&error=Call+this+number");
    const alert = page.getByRole("alert");
    await see(alert, "was not started in this tab");

    // The code is a real one, so only the state is wrong.
    await providerButton(page).click();
    await page.getByLabel("User").waitFor();
    const atProvider = page.url();
    await page.goto("/assets/licenses.txt");
    await page.evaluate(() => {
      const key = "lancer-console.sign-in";
      sessionStorage[key] = JSON.stringify({ ...JSON.parse(sessionStorage[key]), state: "another" });
    });
    await page.goto(`${atProvider}?user=eve.ops`);
    await see(alert, "was not started in this tab");
    assert.equal(page.url(), `${lancer.url}/`);

    // This path of the console reads as a URL of another origin.
    await page.goto(`${lancer.url}/${lancer.issuer.replace("http:/", "")}/elsewhere`);
    await signInAs(page, "");
    await see(alert, "access_denied: no user");
    assert.equal(page.url(), `${lancer.url}/`);
    await signInAs(page, "ben.guests");
    await see(alert, "ben@example.com is in no group");
    await signInAs(page, "cleo.apps");
    await see(alert, "can only send events");
    assert.deepEqual(await signedIn(lancer), []);
  });

  test("a sign-in that has expired shows the server's message", async (t) => {
    const lancer = await startCompany(t, { session: "1s" });
    const page = await open(t, lancer, "/alerts");
    await signInAs(page, "ana.staff");
    await see(page, "You have been signed out: the sign-in has expired");
    assert(await providerButton(page).isVisible());
    assert.equal(page.url(), `${lancer.url}/alerts`);
  });

  test("a draft outlasts its sign-in, but only for the same person", async (t) => {
    const lancer = await startCompany(t);
    await lancer.apply("stream: web-shop");
    const page = await open(t, lancer, "/streams/web-shop/edit");
    async function endSignIn() {
      await lancer.call("DELETE", "/tokens/ana@example.com");
      await page.reload();
      await see(page, "This tab keeps your unapplied edits");
    }
    await signInAs(page, "ana.web");
    await write(page, "stream: web-shop\nowner: private");
    await endSignIn();
    await signInAs(page, "ana.web");
    await see(editor(page), "private");

    await endSignIn();
    await signInAs(page, "ben.web");
    await see(editor(page), "web-shop");
    assert.doesNotMatch(await editor(page).textContent(), /private/);
    assert.doesNotMatch(await page.evaluate(() => JSON.stringify(sessionStorage)), /private/);
  });

  test("a person in two groups is offered each action only where it is allowed", async (t) => {
    const lancer = await startCompany(t);
    const rest = "window: 1s\nrules: [{name: low, check: max(n) < 5, quarantine: true}]";
    await lancer.apply(`stream: web-shop\n${rest}\n---\nstream: payroll\n${rest}`);
    for (const stream of ["web-shop", "payroll"]) {
      await lancer.send(stream, [{ n: 9 }]);
      await lancer.call("POST", `/streams/${stream}/silences`, { rule: "low", for: "1h" });
    }
    await lancer.flush();
    const page = await open(t, lancer, "/alerts/silences");
    const refused = [];
    page.on("response", (response) => response.status() === 403 && refused.push(response.url()));
    await signInAs(page, "ana.web.staff");
    await see(page, "Editor");
    assert(await button(row(page, "payroll"), "Lift").isDisabled());
    await confirm(button(row(page, "web-shop"), "Lift"), "Lift");

    await page.goto("/streams/payroll/quarantine");
    await see(card(page, "Quarantine"), "1 event");
    assert(await button(page, "Release").isDisabled());
    await tab(page, "Rules").click();
    assert(await button(page, "Silence").isDisabled());
    await tab(page, "Edit").click();
    await see(card(page, "Changes"), "You can only read this stream");

    await page.goto("/streams/web-shop");
    assert(await button(page, "Pause").isDisabled());
    await tab(page, "Quarantine").click();
    await see(card(page, "Quarantine"), "1 event");
    assert(await button(page, "Discard").isDisabled());
    await confirm(button(page, "Release"), "Release");
    await tab(page, "Rules").click();
    await confirm(button(page, "Silence"), "Silence");
    await tab(page, "Edit").click();
    await write(page, `stream: web-shop\n${rest}\ntransform: {rename: {n: m}}`);
    await see(card(page, "Transform").locator(".added"), "m: 9");
    await button(page, "Apply").click();
    await see(page, "Applied.");

    await link(page, "Streams").click();
    await link(page, "Add a stream").click();
    await page.getByLabel("The stream's name").fill("billing");
    await see(page.locator(".bad"), "You may add streams named web-*");
    assert(await button(page, "Continue").isDisabled());
    await page.getByLabel("The stream's name").fill("web-blog");
    await button(page, "Continue").click();
    await button(page, "Create it now").click();
    await button(page, "Create it now").waitFor({ state: "detached" });
    assert.equal((await lancer.get("/streams/web-blog/revisions"))[0].by, "ana@example.com");
    assert.deepEqual(refused, []);
  });
});
