// Walks visitors through examples/signup in headless Chromium. tests/it/collector/browser.rs runs it
// with the collector's port, and checks what lands.
import { once } from "node:events";
import { existsSync, readFileSync } from "node:fs";
import { createServer } from "node:http";
import { delimiter, join } from "node:path";

import { chromium } from "playwright-core";

const collector = `127.0.0.1:${process.argv[2]}`;
const site = createServer((request, response) => {
  const example = `../../examples/signup/${request.url?.includes("register") ? "register" : "poster"}.html`;
  const html = readFileSync(
    new URL(request.url?.includes("awkward") ? "awkward.html" : example, import.meta.url),
    "utf8",
  );
  response.setHeader("Content-Type", "text/html").end(html.replace("127.0.0.1:8080", collector));
});
await once(site.listen(0, "127.0.0.1"), "listening");
const { port } = /** @type {import("node:net").AddressInfo} */ (site.address());

const programs = (process.env.PATH ?? "").split(delimiter).map((folder) => join(folder, "chromium"));
const browser = await chromium.launch({
  executablePath: programs.find(existsSync),
  args: ["--disable-quic"],
});

/** A new visitor, who takes `depth` steps of the four.
 * @param {number} depth
 * @param {"stays" | "leaves" | "meets an outage"} ending */
async function visit(depth, ending) {
  const page = await (await browser.newContext()).newPage();
  const refused = ending === "meets an outage" && page.waitForEvent("requestfailed");
  if (refused) await page.route("**/v1/**", (route) => route.abort());
  await page.goto(`http://127.0.0.1:${port}/poster.html?utm_source=mail&reset=SECRET-in-url#SECRET`);
  await page.waitForFunction("window.behavior");
  if (depth >= 2) {
    await page.click("a b");
    await page.waitForURL("**/register.html");
    await page.waitForFunction("window.behavior");
  }
  if (depth >= 3) await page.click("text=Get a code");
  if (depth >= 4) {
    const typed = {
      city: "杭州",
      login: "SECRET-password",
      sms: "SECRET-code",
      payment: "4111 1111 1111 1111",
    };
    for (const [name, value] of Object.entries(typed)) await page.fill(`[name=${name}]`, value);
    await page.click("text=Show the password");
    await page.click("text=Submit");
  }
  if (refused) await refused.then(() => page.unrouteAll());
  if (ending === "leaves") await page.goto("about:blank");
  else await page.waitForFunction("sessionStorage.behavior_queue === '[]'");
}

await visit(1, "leaves");
await visit(1, "stays");
await visit(2, "stays");
await visit(3, "leaves");
await visit(4, "stays");
await visit(4, "meets an outage");
const page = await browser.newPage();
await page.goto(`http://127.0.0.1:${port}/awkward/注册;jsessionid=SECRET`);
await page.fill("[type=password]", "SECRET-typed");
for (const text of ["Show", "I agree"]) await page.click(`text=${text}`);
await page.waitForFunction("sessionStorage.behavior_queue === '[]'");

await browser.close();
site.close();
