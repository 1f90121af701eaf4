// Sends page views and marked clicks to the collector that served this script.
(() => {
  "use strict";
  /** @typedef {"view" | "click"} Kind */
  /** @typedef {Record<string, unknown>} Attrs */
  /** @typedef {{ kind: Kind, event: Record<string, unknown>, beaconAt?: number }} Item */

  const script = document.currentScript;
  if (!(script instanceof HTMLScriptElement) || "behavior" in window) return;
  const { key, params = "utm_source utm_medium utm_campaign utm_term utm_content" } = script.dataset;

  const QUEUE_ITEMS = 500;
  // A beacon, like a keepalive fetch, shares 64 KiB with the page's other such requests.
  const BATCH_BYTES = 30000;
  // A beacon gets no reply, so it is sent again; but not after the collector may have forgotten its id.
  const RESEND_MS = 600000;
  const SECRET_TYPE = /^(password|hidden|file)$/;
  const SECRET_NAME =
    /pass(?!enger)|pwd|secret|token|otp|one.?time|code|captcha|verif|[2m]fa|card|\bcc|cvv|cvc|csc|iban|ssn|\bpin\b|密码|密碼|验证|驗證|卡号|卡號/i;
  const CARD_NUMBER = /\d(?:[ -]?\d){12,}/;

  /** Storage may be blocked or full; then nothing outlives the page.
   * @template T
   * @param {() => T} action */
  const attempt = (action) => {
    try {
      return action();
    } catch {
      return undefined;
    }
  };
  const randomId = () =>
    Array.from(crypto.getRandomValues(new Uint8Array(16)), (byte) => byte.toString(16).padStart(2, "0")).join(
      "",
    );
  /** Cuts between characters, not inside one.
   * @param {string} text */
  const shorten = (text) => Array.from(text).slice(0, 255).join("");

  const uuid = attempt(() => localStorage.getItem("behavior_uuid")) || randomId();
  attempt(() => localStorage.setItem("behavior_uuid", uuid));

  /** Events without a reply. The next page in this tab takes them over.
   * @type {Item[]} */
  let queue = [];
  const save = () => attempt(() => sessionStorage.setItem("behavior_queue", JSON.stringify(queue)));
  const restore = () => {
    queue = attempt(() => JSON.parse(sessionStorage.getItem("behavior_queue") ?? "[]")) ?? queue;
    queue = queue.filter(({ beaconAt }) => !beaconAt || Date.now() - beaconAt < RESEND_MS);
  };

  /** The first of the `items` that fit one request.
   * @param {Kind} kind
   * @param {Item[]} items */
  const request = (kind, items) => {
    let bytes = 0;
    const fits = (/** @type {Item} */ item, /** @type {number} */ index) =>
      (bytes += new Blob([JSON.stringify(item)]).size) < BATCH_BYTES || index === 0;
    const batch = items.filter((item) => item.kind === kind).filter(fits);
    const url = new URL(`v1/web/${kind}`, script.src);
    if (key) url.searchParams.set("key", key);
    return {
      batch,
      url,
      body: JSON.stringify(batch.map(({ event }) => ({ ...event, sent_at: Date.now() }))),
    };
  };

  let isScheduled = false;
  let failures = 0;
  const schedule = () => {
    if (isScheduled || !queue.length) return;
    isScheduled = true;
    setTimeout(flush, Math.min(1000 * 2 ** failures, 60000) * (0.5 + Math.random() / 2));
  };
  const flush = async () => {
    while (queue.length) {
      const { batch, url, body } = request(queue[0].kind, queue);
      const signal = AbortSignal.timeout?.(15000);
      const reply = await fetch(url, { method: "POST", body, credentials: "omit", signal }).catch(() => null);
      const mayPassLater = !reply || reply.status >= 500 || [408, 429].includes(reply.status);
      failures = mayPassLater ? failures + 1 : 0;
      if (mayPassLater) break;
      queue = queue.filter((item) => !batch.some(({ event }) => event.id === item.event.id));
      save();
    }
    isScheduled = false;
    schedule();
  };
  const beacon = () => {
    for (const kind of /** @type {const} */ (["view", "click"])) {
      const { batch, url, body } = request(
        kind,
        queue.filter((item) => !item.beaconAt),
      );
      // After a failure the beacon is probably lost too, and the events stay due.
      if (batch.length && navigator.sendBeacon(url, body) && !failures && navigator.onLine) {
        for (const item of batch) item.beaconAt = Date.now();
      }
    }
    save();
  };

  // A route after `#/` is a page; any other fragment, and every query, may hold a secret.
  const route = () => /^#!?\/[^?&=]*(?=\?|$)/.exec(location.hash)?.[0] ?? "";
  const page = () => location.hostname + location.pathname + route();
  const allowedParams = () => {
    const given = new URLSearchParams(`${location.search}&${location.hash.split("?")[1] ?? ""}`);
    const allowed = Array.from(given).filter(([name]) => params.split(/[\s,]+/).includes(name));
    return Object.fromEntries(allowed.map(([name, value]) => [name, shorten(value)]));
  };

  /** @param {Kind} kind
   * @param {string | undefined} element
   * @param {Attrs} attrs */
  const track = (kind, element, attrs) => {
    const event = { id: randomId(), uuid, event_time: Date.now(), page: page(), element };
    queue = [...queue, { kind, event: { ...event, attrs: { ...allowedParams(), ...attrs } } }].slice(
      -QUEUE_ITEMS,
    );
    save();
    schedule();
  };

  let viewed = "";
  const view = () => {
    if (viewed !== page()) track("view", undefined, {});
    viewed = page();
  };

  // A "show password" button turns the field into plain text.
  const werePasswords = new WeakSet();
  const notePasswords = (/** @type {MutationRecord[]} */ changes) => {
    for (const { target, oldValue } of changes)
      if (/^password$/i.test(oldValue ?? "")) werePasswords.add(target);
  };
  const observer = new MutationObserver(notePasswords);
  observer.observe(document, { subtree: true, attributeFilter: ["type"], attributeOldValue: true });

  /** @param {HTMLInputElement | HTMLSelectElement | HTMLTextAreaElement} field */
  const isSecret = (field) => {
    const hints = ["name", "id", "autocomplete", "placeholder", "aria-label"].map((name) =>
      field.getAttribute(name),
    );
    const labels = Array.from(field.labels ?? [], (label) => label.textContent);
    const words = [...hints, ...labels].join(" ").replace(/_|(?<=[a-z])(?=[A-Z])/g, " ");
    const isHidden =
      field.hidden || (!field.getClientRects().length && !/checkbox|radio|select/.test(field.type));
    return SECRET_TYPE.test(field.type) || werePasswords.has(field) || isHidden || SECRET_NAME.test(words);
  };

  /** The values of the elements that name `action` in their `user_action_relation`.
   * @param {string} action */
  const related = (action) => {
    notePasswords(observer.takeRecords());
    /** @type {Record<string, string>} */
    const values = Object.create(null);
    for (const element of document.querySelectorAll("[user_action_relation]")) {
      if (
        !element
          .getAttribute("user_action_relation")
          ?.split(/[\s,]+/)
          .includes(action)
      )
        continue;
      const isField =
        element instanceof HTMLInputElement ||
        element instanceof HTMLSelectElement ||
        element instanceof HTMLTextAreaElement;
      const name = element.getAttribute("name") || element.id;
      const isOff = element.matches("[type=checkbox]:not(:checked), [type=radio]:not(:checked)");
      const isShown = element instanceof HTMLElement && element.getClientRects().length > 0;
      if (!name || isOff || (isField ? isSecret(element) : !isShown || SECRET_NAME.test(name))) continue;
      const value = isField ? element.value : /** @type {HTMLElement} */ (element).innerText.trim();
      if (!CARD_NUMBER.test(value))
        values[name] = shorten(name in values ? `${values[name]},${value}` : value);
    }
    return values;
  };

  const click = (/** @type {Event} */ event) => {
    const actions = event
      .composedPath()
      .map((node) => node instanceof Element && node.getAttribute("user_action_id"));
    const action = actions.find(Boolean);
    if (action) track("click", action, related(action));
  };

  // In the capture phase, so that a handler that stops the event or leaves the page hides nothing.
  addEventListener("click", click, true);
  addEventListener("popstate", view);
  addEventListener("hashchange", view);
  addEventListener("pagehide", beacon);
  document.addEventListener("visibilitychange", () => document.hidden && beacon());
  addEventListener("pageshow", ({ persisted }) => {
    if (!persisted) return;
    restore();
    track("view", undefined, {});
  });
  for (const method of /** @type {const} */ (["pushState", "replaceState"])) {
    const original = history[method];
    history[method] = function (...parameters) {
      original.apply(this, parameters);
      view();
    };
  }
  const manualClick = (/** @type {string} */ element, /** @type {Attrs} */ attrs = {}) =>
    track("click", element, attrs);
  Object.assign(window, { behavior: { uuid, click: manualClick } });
  restore();
  view();
})();
