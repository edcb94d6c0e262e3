import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import { join, relative } from "node:path";
import { test } from "node:test";
import { button, card, open, see, signIn } from "./browser.js";
import { DIST, freePort, startLancer, times, until } from "./lancer.js";

const MARKUP = "<img id=injected src=x onerror=alert(1)><script>alert(2)</script>";

const SPEC = `
stream: web
owner: "${MARKUP}"
window: 1s
rules:
  - {name: errors, check: percent_if(status >= 500) < 1%, by: [page]}
`;

test("the server has every file of the bundle, under a strict policy", async (t) => {
  const lancer = await startLancer(t);
  const files = readdirSync(DIST, { recursive: true, withFileTypes: true }).filter((entry) => entry.isFile());
  assert.equal(files.length, 5);
  for (const file of files.map(({ parentPath, name }) => join(parentPath, name))) {
    const response = await fetch(`${lancer.url}/${relative(DIST, file).replace("index.html", "")}`);
    assert((await response.text()) === readFileSync(file, "utf8"), `${file} is not what is served`);
    const policy = response.headers.get("Content-Security-Policy");
    assert.match(policy, /^default-src 'none'/);
    assert.doesNotMatch(policy, /unsafe|\*|:/);
  }
});

test("every page has a URL, fits a phone, and shows markup as text", async (t) => {
  const lancer = await startLancer(t);
  await lancer.apply(SPEC);
  const events = times(100, (n) => ({
    status: n % 2 ? 500 : 200,
    page: MARKUP,
    client: n % 2 ? MARKUP : "curl",
    [MARKUP]: 1,
  }));
  await lancer.sendUntilFiring("web", events);
  await lancer.send("web", [MARKUP]);
  await lancer.flush();
  const agent = { version: "1", files: 1, unread_bytes: 0, spooled: 0, behind_s: 0 };
  await lancer.call("POST", "/streams/web/agents", { ...agent, host: "edge-1", problems: [MARKUP] });
  const tomorrow = new Date(Date.now() + 86_400_000);
  await lancer.call("POST", "/streams/web/silences", { group: {}, until: tomorrow, comment: MARKUP });
  const [{ since }] = await lancer.get("/alerts");

  const pages = [
    ["/", "All streams"],
    ["/streams/web", "End-to-end delay"],
    ["/streams/web/rules?rule=errors", "Why it failed"],
    ["/streams/web/events", "status=500"],
    ["/explore?column=page&q=img", "status=500"],
    ["/explore?view=patterns&field=page", "1 pattern"],
    ["/streams/web/schema", "added as"],
    ["/streams/web/producers", "edge-1"],
    ["/streams/web/dead-letters", "warehouse ·"],
    ["/streams/web/quarantine", "Nothing is quarantined"],
    ["/streams/web/storage", "Erase events"],
    ["/streams/web/nowhere", "There is no page at this address"],
    ["/streams/web/edit", "web.yaml"],
    ["/streams/web/history", "Revision 1"],
    ["/alerts", "web: errors"],
    ["/alerts/history", "web: errors"],
    ["/alerts/silences", "web: every rule"],
    ["/sql?q=select * from web limit 3", "3 rows"],
    [`/reports?day=${since.slice(0, 10)}`, "By stream"],
    ["/audit-log", "created stream web"],
    ["/new?stream=web", "Suggested from"],
    ["/alerts/receivers", "Nobody is told", { hasMarkup: false }],
    ["/nowhere", "There is no page at this address", { hasMarkup: false }],
    ["/cluster", "Placements", { hasMarkup: false }],
  ];
  const page = await open(t, lancer, "/");
  for (const [path, landmark, { hasMarkup = true } = {}] of pages) {
    await t.test(path, async () => {
      await page.setViewportSize({ width: 1280, height: 800 });
      await page.goto(path);
      await see(page, landmark);
      if (hasMarkup) await see(page, MARKUP);
      assert.equal(await page.locator("#injected, body script").count(), 0);

      await page.setViewportSize({ width: 360, height: 740 });
      await until(() => page.evaluate(() => document.documentElement.scrollWidth <= innerWidth));
    });
  }
});

test("on a phone no word is broken, and Sign out is large enough to tap", async (t) => {
  const lancer = await startLancer(t, { hasTokens: true });
  await lancer.send("web", [{ n: 1 }]);
  await lancer.flush();
  const report = await lancer.get(
    `/report?day=${(await lancer.rows("select _received from web"))[0][0].slice(0, 10)}`,
  );
  report.streams[0].events.month_over_month = -12.5;

  const page = await open(t, lancer, "/reports", { viewport: { width: 360, height: 740 } });
  await page.route("**/v1/report*", (route) => route.fulfill({ json: report }));
  await signIn(page, await lancer.createToken("a-long-name-of-the-video-team", "read"));
  for (const word of [page.locator(".brand"), page.getByText("month", { exact: true })]) {
    const lines = await word.evaluate((element) => {
      const range = new Range();
      range.selectNode(element.lastChild);
      return range.getClientRects().length;
    });
    assert.equal(lines, 1);
  }
  const { x, width, height } = await button(page, "Sign out").boundingBox();
  assert(width >= 44 && height >= 44 && x + width <= 360);
});

test("a chart has room for a label at its very end", async (t) => {
  const lancer = await startLancer(t);
  await lancer.apply("stream: web");
  const page = await open(t, lancer, "/", { viewport: { width: 1280, height: 800 } });
  await page.addInitScript(() => {
    const { fillText } = CanvasRenderingContext2D.prototype;
    window.labels = [];
    CanvasRenderingContext2D.prototype.fillText = function (text, x, y) {
      if (this.textAlign === "center")
        window.labels.push({ text, room: this.canvas.width - x - this.measureText(text).width / 2 });
      fillText.call(this, text, x, y);
    };
  });
  const traffic = await lancer.get("/streams/web/traffic");
  const points = times(2, (n) => ({ ...traffic.points[0], start_ms: Date.UTC(2026, 0, 1, 8, n), events: 1 }));
  await page.route("**/traffic*", (route) => route.fulfill({ json: { ...traffic, points } }));
  await page.goto("/streams/web");
  await card(page, "Events").waitFor();
  await until(() => page.evaluate(() => window.labels.some(({ text }) => /^\d\d:\d1:00$/.test(text))));
  assert.deepEqual(await page.evaluate(() => window.labels.filter(({ room }) => room < 0)), []);
});

test("the cluster page shows an InfluxDB server that is down", async (t) => {
  const influx = `127.0.0.1:${await freePort()}`;
  const lancer = await startLancer(t, { flags: ["--influx", `http://${influx}`] });
  const page = await open(t, lancer, "/cluster");
  await see(page, influx);
  assert.match(await page.getByRole("row").filter({ hasText: influx }).innerText(), /down/i);
});
