// Reads one job a line, and writes a line for each text delta and then one for the outcome.

import { createInterface } from "node:readline";

import { CLIENTS } from "./clients.mjs";

const write = (line) => process.stdout.write(`${JSON.stringify(line)}\n`);
console.log = console.warn = console.error = () => {};
process.on("unhandledRejection", () => {}); // some libraries reject a second promise as well

// Whatever a library may want to fetch for itself, it gets no further than loopback.
const realFetch = globalThis.fetch;
globalThis.fetch = (target, ...rest) =>
  new URL(target.url ?? target).hostname === "127.0.0.1"
    ? realFetch(target, ...rest)
    : Promise.reject(new Error("only loopback may be fetched"));

for await (const line of createInterface({ input: process.stdin })) {
  const job = JSON.parse(line);
  const outcome = { calls: [], error: null, status: null };
  const seen = {
    say: (text) => void (text && write({ text })),
    call: (name, input) => (outcome.calls.push([name, input]), "done"),
  };
  try {
    await CLIENTS[job.client](job, seen);
  } catch (error) {
    outcome.error = String(error?.message ?? JSON.stringify(error)) || String(error);
    outcome.status = error?.status ?? error?.statusCode ?? error?.status_code ?? error?.$metadata?.httpStatusCode;
  }
  write(outcome);
}
