// Visits a site with a strict referrer policy, on the port in the second argument. Each visit is named by
// the first segment of its path.
import assert from "node:assert/strict";

import { openSite } from "./site.mjs";

/** @type {Record<string, string>} */
const SETTINGS = { consent: 'data-consent="required"', unmasked: 'data-mask="off" data-uuid="ours"' };
const { origin, browser, close } = await openSite(
  (path) => `<!doctype html><meta charset="utf-8">
    <script src="http://127.0.0.1:8080/tracker.js" ${SETTINGS[path.split("/")[1]] ?? ""}></script>
    <a id="link" user_action_relation="share">https://example.com/invite/aB3dE9?key=SECRET</a>
    <button user_action_id="share">Share</button>`,
  { port: Number(process.argv[3]), headers: { "Referrer-Policy": "no-referrer" } },
);
/** @typedef {import("playwright-core").Page} Page */
const newTab = async () => (await browser.newContext()).newPage();
const delivered = (/** @type {Page} */ page) =>
  page.waitForFunction("sessionStorage.behavior_queue === '[]'");
const stored = (/** @type {Page} */ page) =>
  page.evaluate("Object.keys({ ...localStorage, ...sessionStorage })");

// Without timers, only the beacon can deliver.
let page = await newTab();
await page.addInitScript("window.setTimeout = () => 0");
await page.goto(`${origin}/exit`);
await page.goto("about:blank");

page = await newTab();
await page.goto(`${origin}/masked?utm_term=ann%40example.com`);
await page.click("button");
for (const path of [
  "users/ann@example.com/orders",
  "users/ann%40example.com/cart",
  "reset/MQ/c3k2-9fa1",
  "verify/123456",
  "password/change",
  "a/550e8400-e29b-41d4-a716-446655440000",
  "b/9f86d081884c7d659a2feaa0c55ad015",
  "b/0f86d081884c7d659a2feaa0c55ad015",
  "c/eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.Zm9v",
  "d/Xk-pQ_zLmW-vRtY_bNcE",
  "e#/login/dBjftJeZ4CVP-mB92K27uhbUJU1p1r_wW1gFWFOEjXk",
  "f/2024/iphone-15-pro-max-256gb/123456/@ann/getElementsByTagName",
]) {
  await page.evaluate(`history.pushState(null, "", "/masked/${path}")`);
}
await delivered(page);
await page.goto(`${origin}/unmasked/550e8400-e29b-41d4-a716-446655440000`);
assert.equal(await page.evaluate("behavior.uuid"), "ours");
await delivered(page);

page = await newTab();
await page.goto(`${origin}/consent/before`);
await page.click("button");
await page.goto(`${origin}/consent/given`);
assert.deepEqual(await stored(page), []);
await page.evaluate("behavior.consent(true)");
await delivered(page);
await page.evaluate("behavior.consent(false)");
await page.click("button");
await page.goto(`${origin}/refused`);
assert.deepEqual(await stored(page), ["behavior_refused"]);

// Chromium does not prerender under a debugger, so the page is told that it does.
page = await newTab();
await page.addInitScript("Object.defineProperty(document, 'prerendering', { value: true, writable: true })");
await page.goto(`${origin}/prerendered/unseen`);
await page.goto(`${origin}/prerendered/seen`);
await page.evaluate("document.prerendering = false; document.dispatchEvent(new Event('prerenderingchange'))");
await delivered(page);

// A tab closes during an outage, and a later one delivers its view.
page = await newTab();
await page.addInitScript("window.fetch = async () => { window.hasFailed = true; throw new TypeError(); }");
await page.goto(`${origin}/outage/during`);
await page.waitForFunction("window.hasFailed");
await page.goto("about:blank");
await page.close();
page = await page.context().newPage();
await page.goto(`${origin}/outage/after`);
await delivered(page);

await close();
