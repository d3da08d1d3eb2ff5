// Sends an agent's model requests through the proxy of `sse-machine run`. See fetch.py.
"use strict";
const fs = require("node:fs");
const path = require("node:path");

const settings = JSON.parse(process.env.SSE_MACHINE_RUN_FETCH || "{}");
// The proxy classifies each request again, so a match that is no model call passes unchanged.
const MODEL_PATH = new RegExp(
  "(/(chat|agents)/completions|/responses|/messages|/interactions|/(api|v\\d)/chat" +
    "|/(converse|invoke)[a-z-]*|(:|%3A)(stream)?(generateContent|rawPredict))/?$",
  "i",
);

// An agent may set a forward proxy from its own files. Our proxy would bypass that one.
function hasOwnForwardProxy() {
  const { HTTP_PROXY, HTTPS_PROXY, http_proxy, https_proxy } = process.env;
  const values = [HTTP_PROXY, HTTPS_PROXY, http_proxy, https_proxy];
  return values.some((value) => value && !settings.forwardProxies.includes(value));
}

// Returns null for a request that is sent as it is.
function buildProxyUrl(input, init) {
  const url = URL.parse(input?.url ?? input);
  const method = String(init?.method ?? input?.method).toUpperCase();
  if (!url || method !== "POST" || !MODEL_PATH.test(url.pathname)) return null;
  if (!/^https?:$/.test(url.protocol) || url.href.startsWith(settings.url)) return null;
  if (url.username) return reportGap(url, "its URL has a user name");
  if (url.pathname.startsWith("/v1internal")) return reportGap(url, "its API is no dialect");
  const authorization = new Headers(init?.headers ?? input.headers).get("authorization");
  if (authorization?.startsWith("AWS4-")) return reportGap(url, "it is signed for that host");
  if (hasOwnForwardProxy()) return reportGap(url, "the agent's own files set a forward proxy");
  const segment = encodeURIComponent(url.origin.replace("://", ".").replaceAll(":", "~"));
  return `${settings.url}/${segment}${url.pathname}${url.search}`;
}

function reportGap(url, reason) {
  const line = `a request to ${url.origin} was NOT protected: ${reason}\n`;
  fs.appendFileSync(path.join(process.env.SSE_MACHINE_RUN, "gaps"), line);
  return null;
}

function reportLoaded() {
  fs.writeFileSync(path.join(process.env.SSE_MACHINE_RUN, "hook-loaded"), "");
}

function wrapFetch(original) {
  const fetch = function (input, init) {
    const url = buildProxyUrl(input, init);
    if (url) input = input.url ? new input.constructor(url, input) : url;
    return original.call(this, input, init);
  };
  return Object.assign(fetch, original); // Bun's has properties
}

function wrapWebSocket(original) {
  return new Proxy(original, {
    construct(target, parameters, newTarget) {
      const url = URL.parse(parameters[0]);
      if (url && MODEL_PATH.test(url.pathname)) reportGap(url, "it is a WebSocket");
      return Reflect.construct(target, parameters, newTarget);
    },
  });
}

// pi assigns other implementations later, so those are wrapped too.
function wrapGlobal(name, wrap) {
  let value = globalThis[name] && wrap(globalThis[name]);
  const set = (assigned) => (value = wrap(assigned));
  Object.defineProperty(globalThis, name, { configurable: true, get: () => value, set });
}

// Qwen Code sends with a bundled copy of undici, which is in a chunk of its own.
function wrapBundledUndici(directory) {
  const chunks = path.join(directory, "chunks");
  for (const name of fs.existsSync(chunks) ? fs.readdirSync(chunks) : []) {
    const undici = /^undici-\w+\.js$/.test(name) && require(path.join(chunks, name)).default;
    if (undici?.fetch) undici.fetch = wrapFetch(undici.fetch);
  }
}

// Every Node descendant loads this file, and only the agent's own process is changed.
if (settings.package && fs.existsSync(process.argv[1] ?? "")) {
  const script = fs.realpathSync(process.argv[1]);
  if (script.includes(settings.package)) {
    wrapGlobal("fetch", wrapFetch);
    wrapGlobal("WebSocket", wrapWebSocket);
    wrapBundledUndici(path.dirname(script));
    reportLoaded();
  }
}

module.exports = { reportLoaded, wrapFetch };
