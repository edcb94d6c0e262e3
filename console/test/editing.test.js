// The editor loses nobody's work.

import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { button, card, editor, open, see, write } from "./browser.js";
import { freePort, startLancer, until } from "./lancer.js";

/** A test with a server, a stream and a page of its own. */
const editing = (name, stream, rest, body) =>
  test(name, async (t) => {
    const lancer = await startLancer(t);
    const spec = (rest) => `stream: ${stream}\n${rest}\n`;
    await lancer.apply(spec(rest));
    const page = await open(t, lancer, `/streams/${stream}/edit`);
    await see(editor(page), stream);
    await body({
      lancer,
      page,
      spec,
      newest: async () => (await lancer.get(`/streams/${stream}/revisions`))[0],
    });
  });

// They mostly wait for the page to poll, so they run side by side.
describe("the editor", { concurrency: 3 }, () => {
  editing("cannot undo a colleague's change", "undo", "owner: ana", async ({ lancer, page, spec }) => {
    await write(page, spec("owner: ben"));
    await button(page, "Apply").click();
    await see(page, "Applied.");
    await lancer.apply(spec("owner: ben\nrules: [count() > 7]"));
    await see(editor(page), "count() > 7");

    await editor(page).press("ControlOrMeta+z");
    await editor(page).press("ControlOrMeta+End");
    await page.keyboard.insertText("# mine");
    await see(editor(page), "# mine");
    await see(editor(page), "count() > 7");
    await editor(page).press("ControlOrMeta+z");
    await see(card(page, "Changes"), "Nothing has changed");
  });

  editing(
    "does not overwrite a stream that was made again",
    "remade",
    "owner: ana",
    async ({ lancer, page, spec, newest }) => {
      await write(page, spec("owner: ben"));
      await see(card(page, "Changes").locator(".added"), "ben");
      // The request is held, so that only the server can know.
      const held = new Promise((resolve) => page.route("**/v1/apply", resolve, { times: 1 }));
      await button(page, "Apply").click();
      const request = await held;
      await lancer.call("DELETE", "/streams/remade");
      await lancer.apply(spec("owner: cleo"));
      await request.continue();

      await see(card(page, "Conflict"), "deleted and made again");
      await see(card(page, "Conflict"), "owner: cleo");
      assert(await button(page, "Apply").isDisabled());
      assert.match((await newest()).yaml, /cleo/);
    },
  );

  editing("knows its own change when the answer is lost", "lost", "owner: ana", async ({ page, spec }) => {
    const sink = "sinks: {db: {type: postgres, url: 'postgres://ana:secret@127.0.0.1:PORT/db'}}";
    await write(page, spec(`owner: ben # for now\n${sink.replace("PORT", await freePort())}`));
    await see(card(page, "Changes").locator(".added"), "ben");
    await page.route("**/v1/apply", (route) => route.fetch().then(() => route.abort()), { times: 1 });
    await button(page, "Apply").click();
    await see(page, "Applied.");
    assert.equal(await card(page, "Conflict").or(page.getByRole("alert")).count(), 0);
  });

  editing(
    "keeps comments, and guards a colleague's",
    "noted",
    "owner: ana # ask her",
    async ({ lancer, page, spec, newest }) => {
      await see(editor(page), "# ask her");
      await write(page, spec("owner: ana # ask her first"));
      await see(card(page, "Changes"), "Only comments or layout");
      await button(page, "Apply").click();
      await see(page, "Applied.");
      assert.deepEqual(await newest().then(({ revision, source }) => [revision, source.trim()]), [
        1,
        spec("owner: ana # ask her first").trim(),
      ]);

      await write(page, spec("owner: ben"));
      await lancer.apply(spec("owner: ana # on leave"));
      await see(card(page, "Conflict"), "# on leave");
    },
  );

  const rule = (name) => `rules: [{name: ${name}, check: count() >= 0}]`;
  editing("warns that a rename strands a silence", "renamed", rule("old"), async ({ lancer, page, spec }) => {
    await lancer.call("POST", "/streams/renamed/silences", { rule: "old", for: "1h" });
    await write(page, spec(rule("new")));
    await see(card(page, "Changes").locator(".notice.warn"), /silence/);
  });

  editing(
    "previews a transform as it is typed",
    "shop",
    "owner: ana",
    async ({ lancer, page, spec, newest }) => {
      await lancer.send("shop", [{ userId: 7, card: "4111", level: "info" }, { level: "debug" }]);
      const preview = card(page, "Transform");
      await write(
        page,
        spec("transform: {rename: {userId: user_id}, drop: [card], filter: level <> 'debug'}"),
      );
      await see(preview.locator(".added"), "user_id: 7");
      await see(preview.locator(".removed"), "4111");
      await see(preview.locator(".removed"), "debug");
      await write(page, spec("transform: {set: {twice: 2 * userId}}"));
      await see(preview.locator(".added"), "twice: 14");
      assert.equal((await newest()).revision, 1);
    },
  );

  editing("backtests in each rule's units", "units", "window: 1s", async ({ lancer, page, spec }) => {
    await until(async () => {
      await lancer.send(
        "units",
        [500, 200].map((status) => ({ status, ts: new Date(Date.now() - 5_000) })),
      );
      return (await lancer.get("/streams/units/results?rule=lancer.malformed")).some(({ rows }) => rows > 0);
    });
    const rules = [
      "{name: errors, check: 'percent_if(status >= 500) < 5%'}",
      "name: prompt\n    check: delay(0.5) > 1h",
    ];
    await write(page, spec(`window: 1s\nrules:\n  - ${rules.join("\n  - ")}`));
    await button(page, "Backtest").click();
    await see(card(page, "Backtest"), "the value was 50%");
    await see(card(page, "Backtest"), /the value was [\d.]+ m?s/);
  });
});
