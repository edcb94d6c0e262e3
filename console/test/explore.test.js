import assert from "node:assert/strict";
import { test } from "node:test";
import { button, card, item, link, open, see, signIn } from "./browser.js";
import { startLancer, times, until } from "./lancer.js";

const MINUTE_MS = 60_000;
const TRACE = "4bf92f3577b34da6a3ce929d0e0e4736";
const AWKWARD = 'say "hi" or C:\\tmp\\ <b>(x)</b>';
const LONG = "9007199254740993";
const STACK = [
  "java.lang.IllegalStateException: no card",
  ...times(40, (n) => `\tat Pay.step(Pay.java:${n})`),
];

const startMs = Math.floor(Date.now() / MINUTE_MS - 40) * MINUTE_MS;
const at = (minutes) => new Date(startMs + minutes * MINUTE_MS).toISOString();

const rows = (scope) => scope.locator(".hit");
const messages = (scope) => scope.locator(".hit .message").allTextContents();
const box = (page) => page.getByRole("searchbox");
const param = (page, name) => new URL(page.url()).searchParams.get(name);

/** Waits until the histogram counts `total` events, and the list has `shown` of them. */
async function found(page, total, shown = total) {
  const heading = `${total.toLocaleString("en-US")} event${total === 1 ? "" : "s"}`;
  await page.locator(".timeline:not([aria-busy=true]) h2").getByText(heading, { exact: true }).waitFor();
  await until(async () => (await page.locator(".results:not([aria-busy=true]) .hit").count()) === shown);
}

async function search(page, query) {
  await box(page).fill(query);
  await box(page).press("Enter");
}

async function fill(lancer) {
  await lancer.apply(
    ["web", "pay", "burst", "old"].map((name) => `stream: ${name}\ntime: {field: ts}`).join("\n---\n"),
  );
  // A hundred events a minute for half an hour, of which 12 are failures.
  const request = (n) => ({
    ts: at(n / 100),
    status: n % 250 === 7 ? 503 : 200,
    message: n % 250 === 7 ? `upstream timed out after ${n} ms` : `served page ${n}`,
    ...(n === 1507 && { trace_id: TRACE }),
  });
  await lancer.send("web", times(2000, request));
  await lancer.flush();
  await lancer.send(
    "web",
    times(1000, (n) => request(2000 + n)),
  );
  await lancer.send("pay", [
    ...times(3, (n) => ({ ts: at(14), user: { name: "ada" }, message: `paid ${n}`, "odd name": 1 })),
    { ts: at(15), user: { name: AWKWARD }, message: STACK.join("\n"), traceId: TRACE },
    `{"ts": "${at(16)}", "message": "refunded", "order": ${LONG}}`,
    `{"ts": "${at(16)}", "message": "kept", "order": ${BigInt(LONG) - 1n}}`,
  ]);
  await lancer.send(
    "burst",
    times(620, (n) => ({ ts: at(-120), n })),
  );
  await lancer.send(
    "old",
    ["2020-03-01", "2020-03-04"].map((day) => ({ ts: `${day}T00:00:00Z`, message: "ancient" })),
  );
}

test("Explore", async (t) => {
  const lancer = await startLancer(t);
  await fill(lancer);
  const page = await open(t, lancer, "/", { timezoneId: "UTC" });

  await t.test(
    "shows all 12 of 12 matches among thousands, and says what is wrong with a search",
    async () => {
      await link(page, "Explore").click();
      await found(page, 3006, 500);
      await search(page, '"Timed out" -served');
      await found(page, 12);
      const numbers = (await messages(page)).map((text) => Number(/after (\d+)/.exec(text)[1]));
      assert.deepEqual(numbers, times(12, (n) => 250 * n + 7).reverse());
      assert.deepEqual(await page.locator("mark").allTextContents(), Array(12).fill("timed out"));

      await search(page, '"timed');
      await see(page.getByRole("alert"), "is not closed");
      assert.equal(await rows(page).count(), 0);
      await button(page, "Help: Syntax").click();
      await see(page, "the field is present");

      await page.goBack();
      await found(page, 12);
      assert.equal(await box(page).inputValue(), '"Timed out" -served');
      await page.goForward();
      await page.getByRole("alert").waitFor();
    },
  );

  await t.test("is a stream's Events tab", async () => {
    await page.goto("/streams/web/events?q=status>=500");
    await found(page, 12);
    await search(page, TRACE);
    await found(page, 1);
    assert.equal(new URL(page.url()).pathname, "/streams/web/events");
  });

  await t.test("narrows the range to the bars that are dragged over", async () => {
    await page.goto("/explore?q=status=503");
    await button(page, "Time range: Last hour").click();
    await page.getByLabel("From", { exact: true }).fill(at(0).slice(0, 16));
    await page.getByLabel("To", { exact: true }).fill(at(30).slice(0, 16));
    await button(page, "Use these times").click();
    await see(page, "30 s a bar");
    await found(page, 12);

    const { x, y, width } = await page.locator(".u-over").boundingBox();
    await page.mouse.move(x + (width * 10.25) / 30, y + 40);
    await page.mouse.down();
    await page.mouse.move(x + (width * 19.75) / 30, y + 40, { steps: 3 });
    await page.mouse.up();
    await found(page, 4);
    assert.deepEqual([param(page, "since"), param(page, "until")], [at(10), at(20)]);

    await page.goBack();
    await found(page, 12);
    await card(page, "Matches").getByRole("img").press("Home");
    await page.keyboard.press("Enter");
    await found(page, 1);
    assert.deepEqual([param(page, "since"), param(page, "until")], [at(0), at(0.5)]);
  });

  await t.test("offers to widen an empty range, and counts all time", async () => {
    await page.goto("/explore?q=ancient&since=nonsense");
    await see(page, "No events match in this range");
    await button(page, "Search all time").click();
    await found(page, 2);
    await see(page, "1 h a bar");
  });

  await t.test("filters by a field's top values, and makes it a column", async () => {
    await page.goto("/explore?q=paid or card or refunded or kept or upstream");
    await found(page, 18);
    await button(page, "Streams: All streams").click();
    await page.getByLabel("pay", { exact: true }).check();
    await found(page, 6);
    await page.keyboard.press("Escape");

    const field = (name) => item(card(page, "Fields"), name);
    await button(field("odd name"), "odd name").click();
    await see(field("odd name"), "1 value in 3 of 6");
    assert.equal(await field("odd name").getByLabel("Filter").count(), 0);

    await button(field("user.name"), "user.name").click();
    const top = field("user.name").locator(".top-value");
    assert.deepEqual((await top.allTextContents()).slice(0, 2), ["ada50%", `${AWKWARD}16.7%`]);
    await top.nth(1).getByLabel("Filter for").click();
    await found(page, 1);
    const filter = String.raw`user.name="say \"hi\" or C:\\tmp\\ <b>(x)</b>"`;
    assert.equal(await box(page).inputValue(), `(paid or card or refunded or kept or upstream) ${filter}`);
    await top.first().getByLabel("Filter out").click();
    await found(page, 5);
    assert.equal(param(page, "q"), `(paid or card or refunded or kept or upstream) -${filter}`);

    await button(field("order"), "order").click();
    await button(field("order"), "Add the column order").click();
    await button(field("order"), `Filter for order=${LONG}`).click();
    await page.reload();
    await found(page, 1);
    assert.equal(await page.locator("td.chosen").textContent(), LONG);
  });

  await t.test("loads older events, though they all have one time", async () => {
    await page.goto("/explore?stream=burst&since=6h");
    await found(page, 620, 500);
    await page.getByText("Load older events").click();
    await found(page, 620);
    assert.deepEqual(
      await messages(page).then((all) => all.map((text) => Number(/n=(\d+)/.exec(text)[1]))),
      times(620, (n) => 619 - n),
    );
    assert.equal(await page.getByText("Load older events").count(), 0);
  });

  await t.test("opens a row to its whole stack trace, and goes on to the whole trace", async () => {
    await page.goto("/streams/pay/events?q=card");
    await rows(page).getByText("+40 lines").click();
    assert.equal(await page.locator(".detail pre").textContent(), STACK.join("\n"));
    await see(page.locator(".detail"), AWKWARD);
    await link(page, "The whole trace").click();
    await found(page, 2);
    assert.deepEqual(await page.locator(".hit td:nth-child(2)").allTextContents(), ["web", "pay"]);
  });

  await t.test("shows the lines around an event", async () => {
    await page.goto("/explore?q=2007");
    await rows(page).click();
    await link(page, "Lines around").click();
    await page.reload();
    const dialog = page.getByRole("dialog");
    await see(dialog.locator("[aria-current]"), "timed out after 2007 ms");
    const numbers = (await messages(dialog)).map((text) => Number(/\d+/.exec(text)));
    assert.deepEqual(
      numbers,
      times(41, (n) => 1987 + n),
    );
    await button(dialog, "Show more").click();
    await until(async () => (await rows(dialog).count()) === 121);

    await page.keyboard.press("Escape");
    await dialog.waitFor({ state: "detached" });
    await until(() => param(page, "around") === null);
    await page.goBack();
    await see(dialog, "served page 1947");
  });

  await t.test("groups messages into patterns, each of which leads to its events", async () => {
    await page.goto("/explore?stream=web&view=patterns");
    const patterns = card(page, "Results").locator("tbody tr");
    await see(page, "2 patterns");
    assert.match(await patterns.nth(0).textContent(), /^2,988 .*served page <\*>served page \d+/);
    assert.match(await patterns.nth(1).textContent(), /^12 .*upstream timed out after <\*>/);
    assert.equal(await patterns.locator(".sparkline").count(), 2);
    await patterns.nth(1).getByRole("link").click();
    await found(page, 12);
    assert.equal(param(page, "q"), '"upstream timed out after"');
    await page.getByRole("radio", { name: "Patterns" }).check();
    await see(page, "1 pattern");
  });

  await t.test("follows new events, and stands still while a row is open", async () => {
    await page.goto("/explore?q=status=503");
    await button(page, "Live").click();
    await page.locator(".results:not([aria-busy=true])").getByText("following").waitFor();
    assert.equal(param(page, "live"), "1");
    await lancer.send("fresh", [
      { status: 200, message: "fine" },
      { status: 503, message: "first" },
    ]);
    await see(rows(page).first(), "first");

    await rows(page).first().click();
    await see(page, "paused while a row is open");
    await lancer.send("fresh", [{ status: 503, message: "second" }]);
    await found(page, 14, 13);
    await rows(page).first().click();
    await see(rows(page).first(), "second");
    await found(page, 14);
  });
});

test("Explore searches only a token's streams, and signing out forgets the search", async (t) => {
  const lancer = await startLancer(t, { hasTokens: true });
  for (const stream of ["web", "payroll"]) await lancer.send(stream, [{ message: "hello" }]);
  const page = await open(t, lancer, "/explore?q=hello");
  await signIn(page, await lancer.createToken("viewer", "read", ["web"]));
  await found(page, 1);
  await button(page, "Streams: All streams").click();
  await page.getByLabel("web", { exact: true }).waitFor();
  assert.equal(await page.getByText("payroll").count(), 0);
  await button(page, "Sign out").click();
  await page.waitForURL("/explore");
});
