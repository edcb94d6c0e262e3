import assert from "node:assert/strict";
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { delimiter, join } from "node:path";
import { after, before, test } from "node:test";
import { chromium } from "playwright-core";
import { PATIENCE_MS, range, serve, startLancer, until } from "./lancer.js";

/** So long that only a flush, or hiding the page, stores or sends anything. */
const NEVER = { lingerMs: 3_600_000 };

const dist = new URL("../dist/", import.meta.url);
const MODULES = new Map(readdirSync(dist).map((name) => [`/${name}`, readFileSync(new URL(name, dist))]));

/** Lets the site's own files load offline. */
const WORKER = `
  const paths = ${JSON.stringify(["/", ...MODULES.keys()])};
  oninstall = (event) => event.waitUntil(caches.open("site").then((cache) => cache.addAll(paths)));
  onfetch = (event) => {
    if (paths.includes(new URL(event.request.url).pathname)) event.respondWith(caches.match(event.request));
  };`;

let browser;
before(async () => {
  const onPath = process.env.PATH.split(delimiter).map((folder) => join(folder, "chromium"));
  const executablePath = process.env.CHROMIUM_BIN ?? onPath.find(existsSync);
  assert(executablePath, "put chromium on the PATH, or set CHROMIUM_BIN");
  const args = [
    "--disable-background-networking",
    "--disable-breakpad",
    "--disable-component-update",
    "--disable-domain-reliability",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--metrics-recording-only",
    "--no-first-run",
    "--no-pings",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
  ];
  browser = await chromium.launch({ executablePath, args });
});
after(() => browser?.close());

/** A server, and a site of another origin whose page has a `producer`. */
async function startSite(t, options) {
  const lancer = await startLancer(t);
  const all = { servers: [lancer.url], token: lancer.token, stream: "clicks", ...options };
  const html = `<script type="module">
    import { Producer } from "/browser.js";
    window.codes = [];
    window.producer = new Producer({ ...${JSON.stringify(all)}, onError: ({ code }) => codes.push(code) });
  </script>`;
  const url = await serve(t, ({ url: path }) => {
    const script = path === "/worker.js" ? WORKER : MODULES.get(path);
    if (script) return [200, script, { "Content-Type": "text/javascript" }];
    return [200, path === "/" ? html : "", { "Content-Type": "text/html" }];
  });

  const context = await browser.newContext();
  t.after(() => context.close());
  const uncaught = [];
  context.on("weberror", (error) => uncaught.push(error.error()));
  t.after(() => assert.deepEqual(uncaught, []));
  return {
    lancer,
    context,
    url,
    async open() {
      const page = await context.newPage();
      await page.goto(url);
      return page;
    },
    async goOffline(page) {
      await page.evaluate(async () => {
        await navigator.serviceWorker.register("/worker.js");
        await navigator.serviceWorker.ready;
      });
      await context.setOffline(true);
      // Chromium's emulation lets through the requests that outlive a page.
      await lancer.stop();
    },
    async goOnline() {
      await lancer.start();
      await context.setOffline(false);
    },
  };
}

function log(page, numbers, padding = 0) {
  const events = numbers.map((n) => ({ n, pad: "x".repeat(padding) }));
  return page.evaluate((events) => events.forEach((event) => window.producer.log(event)), events);
}

const flush = async (page) => assert(await page.evaluate((ms) => window.producer.flush(ms), PATIENCE_MS));
const codes = (page) => page.evaluate(() => window.codes);
const storedBatches = (page) => page.evaluate(() => localStorage.length);

/** A headless tab is never in the background, so this says that it is. Leaving a page hides it for real. */
const hide = (page) =>
  page.evaluate(() => {
    Object.defineProperty(document, "hidden", { value: true });
    document.dispatchEvent(new Event("visibilitychange"));
  });

test("each event arrives once from a page that goes offline, is reloaded and is hidden", async (t) => {
  const { lancer, url, ...site } = await startSite(t, NEVER);
  const page = await site.open();
  await log(page, range(0, 100));
  await flush(page);

  await site.goOffline(page);
  await log(page, range(100, 200));
  await page.evaluate(() => window.producer.flush(0));
  await until(async () => (await codes(page)).includes("unreachable"));
  await log(page, range(200, 300));
  await page.reload();
  await until(async () => (await codes(page)).includes("unreachable"));
  assert.equal(await storedBatches(page), 2);

  await site.goOnline();
  await until(async () => (await storedBatches(page)) === 0);
  // Chromium may drop a request that is still with a service worker when its page goes.
  await page.evaluate(async () => (await navigator.serviceWorker.ready).unregister());
  await page.reload();
  await log(page, range(300, 400));
  await hide(page);
  await until(async () => (await lancer.numbers()).length >= 400);

  // No producer runs after this, so only requests that outlive the page can deliver the rest.
  await log(page, range(400, 499));
  await page.evaluate(() => addEventListener("pagehide", () => window.producer.log({ n: 499 })));
  await page.goto(`${url}/elsewhere`);
  await until(async () => (await lancer.numbers()).length >= 500);

  // Nobody heard those answers, so the next visit sends the batches again.
  await page.goto(url);
  await flush(page);
  assert.deepEqual(await lancer.numbers(), range(0, 500));
  assert.deepEqual([(await lancer.audit()).missing, await storedBatches(page)], [0, 0]);
});

test("a closing tab sends what fits in 64 KiB, and the next visit sends the rest", async (t) => {
  const { lancer, open } = await startSite(t, NEVER);
  const page = await open();
  await page.evaluate(() => {
    addEventListener("pagehide", () => {
      for (let n = 0; n < 150; n++) window.producer.log({ n, pad: "é".repeat(500) });
    });
  });
  await page.close({ runBeforeUnload: true });
  await until(async () => (await lancer.numbers()).length >= 60);
  assert((await lancer.numbers()).length <= 64);
  await flush(await open());
  assert.deepEqual(await lancer.numbers(), range(0, 150));
});

test("tabs share a bounded queue, and each event is delivered or missing, once", async (t) => {
  const { lancer, ...site } = await startSite(t, { ...NEVER, maxQueueBytes: 64 << 10 });
  const tabs = [await site.open(), await site.open(), await site.open()];
  await site.goOffline(tabs[0]);
  await Promise.all(tabs.map((tab, i) => log(tab, range(i * 1000, (i + 1) * 1000), 100)));
  for (const tab of tabs) await tab.evaluate(() => window.producer.flush(0));
  for (const tab of tabs) assert.equal((await codes(tab)).filter((code) => code === "queue-full").length, 1);
  await tabs.pop().close();
  await Promise.all(tabs.map((tab) => tab.reload()));
  await site.goOnline();
  await Promise.all(tabs.map(flush));

  const numbers = await lancer.numbers();
  assert.equal(new Set(numbers).size, numbers.length);
  assert.equal((await lancer.audit()).missing, 3000 - numbers.length);
});

for (const [trouble, cause] of Object.entries({
  full() {
    for (let size = 1 << 23, key = 0; size > 0;) {
      try {
        localStorage.setItem(key++, "x".repeat(size));
      } catch {
        size >>= 1;
      }
    }
  },
  forbidden() {
    Object.defineProperty(window, "localStorage", {
      get() {
        throw new DOMException("Access is denied", "SecurityError");
      },
    });
  },
})) {
  test(`a localStorage that is ${trouble} is one message, and loses nothing`, async (t) => {
    const { lancer, context, open } = await startSite(t);
    await context.addInitScript(`({ ${cause} }).${trouble}()`);
    const page = await open();
    for (const n of range(0, 3)) {
      await log(page, [n]);
      await flush(page);
    }
    assert.deepEqual([await lancer.numbers(), await codes(page)], [range(0, 3), ["store-failed"]]);
  });
}

test("a revoked token is one message, and is not in the console", async (t) => {
  const { lancer, open } = await startSite(t);
  await lancer.run("token", "revoke", "app");
  const page = await open();
  const printed = [];
  page.on("console", (message) => printed.push(`${message.text()} ${message.location().url}`));
  await log(page, [0]);
  await until(() => printed.length >= 3);
  assert.deepEqual([await codes(page), await storedBatches(page)], [["unauthorised"], 1]);
  assert(!printed.join().includes(lancer.token));
});
