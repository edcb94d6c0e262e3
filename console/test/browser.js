// Headless Chromium, and the ways in which the tests find things on a page.

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { after, before } from "node:test";
import { chromium } from "playwright-core";
import { PATIENCE_MS } from "./lancer.js";

let browser;
before(async () => {
  const onPath = process.env.PATH.split(delimiter).map((folder) => join(folder, "chromium"));
  const executablePath = process.env.CHROMIUM_BIN ?? onPath.find(existsSync);
  assert(executablePath, "put chromium on the PATH, or set CHROMIUM_BIN");
  const args = ["--disable-gpu", "--no-pings", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"];
  browser = await chromium.launch({ executablePath, args });
});
after(() => browser?.close());

/**
 * Opens `path` in a browser of its own. The test fails if the page throws, logs an error, breaks its content
 * security policy, or asks anything of another origin than its server's sign-in provider.
 */
export async function open(t, lancer, path, options = {}) {
  const context = await browser.newContext({ baseURL: lancer.url, ...options });
  context.setDefaultTimeout(PATIENCE_MS);
  const faults = [];
  t.after(async () => {
    await context.close();
    assert.deepEqual(faults, []);
  });
  context.on("weberror", (error) => faults.push(error.error().stack));
  context.on("request", (request) => {
    if (![lancer.url, lancer.issuer].includes(new URL(request.url()).origin))
      faults.push(`asked for ${request.url()}`);
  });
  context.on("console", (message) => {
    // Chromium logs every answer that is a failure, and the console has words of its own for those.
    const isAnswer = message.text().startsWith("Failed to load resource");
    if (message.type() === "error" && !isAnswer) faults.push(message.text());
  });
  await context.addInitScript(() =>
    addEventListener("securitypolicyviolation", (event) =>
      console.error(`broke ${event.effectiveDirective}`),
    ),
  );
  const page = await context.newPage();
  await page.goto(path);
  return page;
}

export async function signIn(page, token) {
  await page.getByLabel("Token").fill(token);
  await button(page, "Sign in").click();
}

const byRole = (role) => (scope, name) => scope.getByRole(role, { name, exact: true });

export const button = byRole("button");
export const link = byRole("link");
export const card = byRole("region");
export const item = byRole("listitem");

export const tab = (page, name) => page.locator(".tabs").getByRole("link", { name });
export const row = (scope, hasText) => scope.getByRole("row").filter({ hasText });

/** Waits until `scope` shows `text`. */
export const see = (scope, text) => scope.getByText(text).first().waitFor();

/** Clicks a button, and then the one that confirms it in the dialog that opens. */
export async function confirm(target, verb) {
  const dialog = target.page().getByRole("dialog");
  await target.click();
  await button(dialog, verb).click();
  await dialog.waitFor({ state: "detached" });
}

export const editor = (page) => page.locator(".editor").getByRole("textbox");

export async function write(page, text) {
  await editor(page).press("ControlOrMeta+a");
  await page.keyboard.insertText(text);
}
