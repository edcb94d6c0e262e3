// Nothing that the console applies pins a template's values in a stream.

import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { button, card, confirm, editor, item, link, open, see, tab, write } from "./browser.js";
import { startLancer } from "./lancer.js";

const template = (owner) => `
template: web
match: web-*
owner: ${owner}
rules: [{name: some, check: count() >= 0}]
`;

const ownKeys = async (lancer, stream) => Object.keys(await lancer.get(`/streams/${stream}?own=true`)).sort();

// They often wait for the typing to pause, so they run side by side.
describe("templates", { concurrency: 3 }, () => {
  test("the editor and a rollback work from a stream's own YAML", async (t) => {
    const lancer = await startLancer(t);
    const own = "stream: web-shop\nextends: web # as all of ours\n";
    await lancer.apply(`${template("ana")}---\n${own}`);
    const page = await open(t, lancer, "/streams/web-shop?rule=some");
    await link(page, "Edit rule").click();
    const extended = card(page, "Extends template web");
    await see(extended, "The rule some comes from the template");
    await button(extended, "Show the expanded spec").click();
    await see(extended, "owner: ana");
    await see(editor(page), "# as all of ours");
    assert.doesNotMatch(await editor(page).textContent(), /owner/);

    await write(page, `${own}owner: ana`);
    await see(card(page, "Changes"), "does not follow the template");
    await write(page, `${own}window: 5s`);
    await lancer.apply(template("ben"));
    await page.reload();
    await see(card(page, "Conflict"), "The expanded spec has changed");
    await button(page, "Go on with my text").click();
    await button(page, "Apply").click();
    await see(page, "Applied.");
    assert.deepEqual(await ownKeys(lancer, "web-shop"), ["extends", "stream", "window"]);

    await tab(page, "History").click();
    await confirm(button(item(page, "Revision 1"), "Roll back to this"), "Roll back");
    assert.deepEqual(await ownKeys(lancer, "web-shop"), ["extends", "stream"]);
    assert.equal((await lancer.get("/streams/web-shop")).owner, "ben");
  });

  test("onboarding picks the template, and a suggestion keeps it and the comments", async (t) => {
    const lancer = await startLancer(t);
    await lancer.apply(`template: all\nmatch: "*"\n---${template("ana")}`);
    const page = await open(t, lancer, "/new?stream=web-shop");
    await button(page, "Create it now").click();
    await button(page, "Create it now").waitFor({ state: "detached" });
    assert.equal((await lancer.get("/streams/web-shop")).extends, "web");

    await lancer.apply("stream: web-shop\nextends: web # as all of ours");
    await lancer.send("web-shop", [{ level: "info" }]);
    await button(page, "Accept anyway").click();
    await page.waitForURL(/rules/);
    const [{ source }] = await lancer.get("/streams/web-shop/revisions");
    assert.match(source, /# as all of ours[^]*level: string/);
    assert.doesNotMatch(source, /owner|some/);
  });
});
