// What the browser's walks share. Each is run by tests/it/collector/browser.rs with the collector's port.
import { once } from "node:events";
import { existsSync } from "node:fs";
import { createServer } from "node:http";
import { delimiter, join } from "node:path";

import { chromium } from "playwright-core";

/** Serves pages, in which the collector is 127.0.0.1:8080, and starts headless Chromium.
 * @param {(path: string) => string} html
 * @param {{ port?: number, headers?: Record<string, string> }} options */
export async function openSite(html, { port = 0, headers = {} } = {}) {
  const server = createServer((request, response) =>
    response
      .writeHead(200, { "Content-Type": "text/html", ...headers })
      .end(html(request.url ?? "").replace("127.0.0.1:8080", `127.0.0.1:${process.argv[2]}`)),
  );
  await once(server.listen(port, "127.0.0.1"), "listening");
  const address = /** @type {import("node:net").AddressInfo} */ (server.address());
  const programs = (process.env.PATH ?? "").split(delimiter).map((folder) => join(folder, "chromium"));
  const browser = await chromium.launch({
    executablePath: programs.find(existsSync),
    args: ["--disable-quic"],
  });
  const close = async () => {
    await browser.close();
    server.close();
  };
  return { origin: `http://127.0.0.1:${address.port}`, browser, close };
}
