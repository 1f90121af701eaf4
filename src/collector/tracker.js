// Sends page views and marked clicks to the collector that served this script.
(() => {
  "use strict";
  /** @typedef {"view" | "click"} Kind */
  /** @typedef {Record<string, unknown>} Attrs */
  /** @typedef {{ kind: Kind, event: Record<string, unknown>, beaconAt?: number }} Item */

  const script = document.currentScript;
  if (!(script instanceof HTMLScriptElement) || Object.keys(window).includes("behavior")) return;
  const { key, params = "utm_source utm_medium utm_campaign utm_term utm_content" } = script.dataset;

  const QUEUE_ITEMS = 500;
  // A beacon, like a keepalive fetch, shares 64 KiB with the page's other such requests.
  const BATCH_BYTES = 30000;
  // A beacon gets no reply, so it is sent again; but not after the collector may have forgotten its id.
  const RESEND_MS = 600000;
  const SECRET_TYPE = /^(password|hidden|file)$/;
  const SECRET_NAME = new RegExp(
    [
      "pass(?!enger)|\\bps?wd?\\b|secret|token|\\bkey\\b|senha|contrase|kennwort|пароль|비밀|パスワード",
      "otp|one.?time|code|c[oó]digo|captcha|verif|\\bm?fa\\b|\\bsms|\\bpin\\b|码|碼|验证|驗證|コード|인증",
      "card|\\bcc|cv[vc]|csc|\\bexp(ir|\\b)|mm ?/ ?yy|iban|ssn|卡号|卡號|カード",
    ].join("|"),
    "i",
  );
  const CARD_NUMBER = /(?<![+\d])\d(?:[ -]?\d){12,}/;
  // A code, or one box of a code or a card, under whatever name.
  const FEW_DIGITS = /^\s*\d[\d -]{2,7}\d\s*$/;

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
  const route = () => /^#!?\/[^?&=]*/.exec(location.hash)?.[0] ?? "";
  const page = () => {
    const path = (location.pathname + route()).replace(/;[^/#]*/g, "");
    return location.hostname + (attempt(() => decodeURI(path)) ?? path);
  };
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
    // A copy, so that what cannot be sent fails here and does not block the queue.
    const copy = JSON.parse(JSON.stringify({ ...event, attrs: { ...allowedParams(), ...attrs } }));
    queue = [...queue, { kind, event: copy }].slice(-QUEUE_ITEMS);
    save();
    schedule();
  };

  let viewed = "";
  const view = () => {
    if (viewed !== page()) track("view", undefined, {});
    viewed = page();
  };

  // A "show password" button turns the field into plain text, or swaps it for another. So the fields,
  // names and values of passwords are noted before any click has its effect.
  /** @type {Set<unknown>} */
  const passwords = new Set();
  const notePasswords = () => {
    for (const field of document.querySelectorAll("input")) {
      if (field.type !== "password") continue;
      for (const mark of [field, field.name, field.value]) if (mark) passwords.add(mark);
    }
  };
  for (const type of ["pointerdown", "keydown", "input"]) addEventListener(type, notePasswords, true);

  /** @param {Element} element */
  const isShown = (element) => {
    const style = getComputedStyle(element);
    const isMasked = !["", "none"].includes(style.getPropertyValue("-webkit-text-security"));
    return element.getClientRects().length > 0 && style.visibility === "visible" && !isMasked;
  };

  /** @param {HTMLInputElement | HTMLSelectElement | HTMLTextAreaElement} field */
  const isSecret = (field) => {
    // A styled box or radio button is often invisible, and holds nothing that the visitor typed.
    if (["checkbox", "radio"].includes(field.type)) return false;
    const hints = ["name", "id", "autocomplete", "placeholder", "title", "aria-label"].map((name) =>
      field.getAttribute(name),
    );
    const labels = [
      ...(field.labels ?? []),
      ...(field.getAttribute("aria-labelledby")?.split(" ") ?? []).map((id) => document.getElementById(id)),
      field.closest("label"),
      field.closest("fieldset")?.querySelector("legend"),
    ];
    const words = [...hints, ...labels.map((label) => label?.textContent)]
      .join(" ")
      .replace(/[_\d]|(?<=[a-z])(?=[A-Z])/g, " ");
    const isCodeLike =
      field.matches("[maxlength='1']") || (/^(text|tel)$/.test(field.type) && FEW_DIGITS.test(field.value));
    const wasPassword = [field, field.name, field.value].some((mark) => passwords.has(mark));
    return (
      SECRET_TYPE.test(field.type) || wasPassword || isCodeLike || !isShown(field) || SECRET_NAME.test(words)
    );
  };

  /** @param {Element} element */
  const valuesOf = (element) => {
    if (element instanceof HTMLSelectElement) {
      return isSecret(element) ? [] : Array.from(element.selectedOptions, (option) => option.value);
    }
    if (element instanceof HTMLInputElement || element instanceof HTMLTextAreaElement) {
      const isOff = element.matches("[type=checkbox]:not(:checked), [type=radio]:not(:checked)");
      return isOff || isSecret(element) ? [] : [element.value];
    }
    const text = element instanceof HTMLElement && isShown(element) ? element.innerText.trim() : "";
    return text && !passwords.has(text) && !SECRET_NAME.test(element.id) ? [text] : [];
  };

  /** The values of the elements that name `action` in their `user_action_relation`.
   * @param {string} action */
  const related = (action) => {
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
      const name = element.getAttribute("name") || element.id;
      for (const value of name ? valuesOf(element) : []) {
        if (!CARD_NUMBER.test(value))
          values[name] = shorten(name in values ? `${values[name]},${value}` : value);
      }
    }
    return values;
  };

  /** A label passes its click on to its field at once.
   * @type {{ field?: Element | null, action?: string }} */
  let passedOn = {};
  const click = (/** @type {Event} */ event) => {
    notePasswords();
    const path = event.composedPath().filter((node) => node instanceof Element);
    const action = path.map((element) => element.getAttribute("user_action_id")).find(Boolean);
    if (!action || (passedOn.field === path[0] && passedOn.action === action)) return;
    passedOn = { field: path.find((element) => element instanceof HTMLLabelElement)?.control, action };
    setTimeout(() => (passedOn = {}));
    track("click", action, related(action));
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
