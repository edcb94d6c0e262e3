// A server with company sign-in, through a real provider.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { after, before } from "node:test";
import { fileURLToPath } from "node:url";
import { button } from "./browser.js";
import { freePort, startLancer, until } from "./lancer.js";

const GROUPS = {
  ops: { scopes: ["admin"] },
  web: { scopes: ["edit"], streams: "web-*" },
  staff: { scopes: ["read"] },
  apps: { scopes: ["ingest"] },
};

let provider, issuer;
before(async () => {
  const port = await freePort();
  issuer = `http://127.0.0.1:${port}`;
  const program = fileURLToPath(new URL("provider.js", import.meta.url));
  provider = spawn(process.execPath, [program, port], { stdio: "ignore" });
  await until(async () => {
    assert.equal(provider.exitCode, null, "the provider ended");
    return (await fetch(`${issuer}/.well-known/openid-configuration`).catch(() => undefined))?.ok;
  });
});
after(() => provider?.kill() && once(provider, "exit"));

/** `settings` are added to its `oidc`. */
export const startCompany = (t, settings = {}) =>
  startLancer(t, {
    hasTokens: true,
    config: { oidc: { issuer, client_id: "lancer", groups: GROUPS, ...settings } },
  });

export const providerButton = (page) => button(page, "Sign in with 127.0.0.1");

/** `ana.web.staff` is ana@example.com, in the groups web and staff. */
export async function signInAs(page, user) {
  // Otherwise the provider remembers the last person, and does not ask.
  await page.context().clearCookies();
  await providerButton(page).click();
  await page.getByLabel("User").fill(user);
  await button(page, "Continue").click();
}
