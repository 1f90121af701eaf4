// Walks visitors through examples/signup.
import { readFileSync } from "node:fs";

import { openSite } from "./site.mjs";

const { origin, browser, close } = await openSite((path) => {
  const example = `../../examples/signup/${path.includes("register") ? "register" : "poster"}.html`;
  return readFileSync(new URL(path.includes("awkward") ? "awkward.html" : example, import.meta.url), "utf8");
});

/** A new visitor, who takes `depth` steps of the four.
 * @param {number} depth
 * @param {"stays" | "leaves" | "meets an outage"} ending */
async function visit(depth, ending) {
  const page = await (await browser.newContext()).newPage();
  const refused = ending === "meets an outage" && page.waitForEvent("requestfailed");
  if (refused) await page.route("**/v1/**", (route) => route.abort());
  await page.goto(`${origin}/poster.html?utm_source=mail&reset=SECRET-in-url#SECRET`);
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
await page.goto(`${origin}/awkward/注册;jsessionid=SECRET`);
await page.fill("[type=password]", "SECRET-typed");
for (const text of ["Show", "I agree"]) await page.click(`text=${text}`);
await page.waitForFunction("sessionStorage.behavior_queue === '[]'");

await close();
