import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { button, card, open, see, write } from "./browser.js";
import { startLancer } from "./lancer.js";

test("a decimal keeps all of its digits, on the page and in the CSV", async (t) => {
  const lancer = await startLancer(t);
  const digits = ["12345678901234567890.123456789", "-1234567890.123456789", "0.100000000000000000001"];
  const [a, b, c] = digits.map((text) => `cast('${text}' as decimal(38, ${text.split(".")[1].length}))`);
  const page = await open(t, lancer, "/sql");
  await write(page, `select ${a} as a, ${b} as b, named_struct('n', ${c}) as c, 0.5 as d`);
  await button(page, "Run").click();
  await see(card(page, "Result"), "1 row");
  const cells = [digits[0], digits[1], `{"n":${digits[2]}}`, "0.5"];
  assert.deepEqual(await page.getByRole("cell").allTextContents(), cells);
  const [download] = await Promise.all([page.waitForEvent("download"), button(page, "Download CSV").click()]);
  assert.equal(
    readFileSync(await download.path(), "utf8"),
    `a,b,c,d\n${digits[0]},${digits[1]},"{""n"":${digits[2]}}",0.5\n`,
  );
});

test("a query has a URL, and its CSV keeps formulas as text and numbers exact", async (t) => {
  const lancer = await startLancer(t);
  await lancer.send("notes", [
    { n: -1, note: "=1+1" },
    { n: 2, note: "@SUM(A1:A2)" },
    { n: 3, note: "-2+3" },
    { n: 4, note: 'a "quoted", two-line\n注' },
    '{"n": 9007199254740993}',
  ]);
  const page = await open(t, lancer, "/sql");
  await write(page, "select nothing from notes");
  await button(page, "Run").click();
  await see(page.getByRole("alert"), "nothing");

  await write(page, "select n, note from notes order by n");
  await button(page, "Run").click();
  await see(card(page, "Result"), "5 rows");

  const shared = await open(t, lancer, page.url());
  await see(card(shared, "Result"), "9007199254740993");
  const [download] = await Promise.all([
    shared.waitForEvent("download"),
    button(shared, "Download CSV").click(),
  ]);
  assert.equal(download.suggestedFilename(), "query.csv");
  assert.equal(
    readFileSync(await download.path(), "utf8"),
    `n,note\n-1,'=1+1\n2,'@SUM(A1:A2)\n3,'-2+3\n4,"a ""quoted"", two-line\n注"\n9007199254740993,\n`,
  );
});

test("NaN, infinity, a decimal's scale and empty text are not lost", async (t) => {
  const lancer = await startLancer(t);
  const page = await open(t, lancer, "/sql");
  const floats = ["NaN", "Infinity", "-Infinity"].map((text, at) => `cast('${text}' as double) as f${at}`);
  await write(page, `select ${floats}, cast(1.5 as decimal(9, 2)) as d, '' as empty, null as absent`);
  await button(page, "Run").click();
  await see(card(page, "Result"), "1 row");
  assert.deepEqual(await page.getByRole("cell").allTextContents(), [
    "NaN",
    "Infinity",
    "-Infinity",
    "1.50",
    "",
    "null",
  ]);
  const [download] = await Promise.all([page.waitForEvent("download"), button(page, "Download CSV").click()]);
  assert.equal(
    readFileSync(await download.path(), "utf8"),
    'f0,f1,f2,d,empty,absent\nNaN,Infinity,-Infinity,1.50,"",\n',
  );
});
