// BullMQ, with the probe's arguments and events.

import { readFileSync } from "node:fs";
import { parseArgs } from "node:util";
import { Queue, Worker } from "bullmq";

const { positionals, values } = parseArgs({
  allowPositionals: true,
  options: {
    url: { type: "string", default: "" },
    queue: { type: "string", default: "" },
    batch: { type: "string", default: "256" },
    concurrency: { type: "string", default: "64" },
    "max-jobs": { type: "string", default: "0" },
  },
});
const address = new URL(values.url);
const connection = { host: address.hostname, port: Number(address.port) };

/**
 * @param {string} what
 * @param {number} count
 * @param {number} started
 * @returns {void}
 */
function printExit(what, count, started) {
  console.log(JSON.stringify({ event: "exit", [what]: count, seconds: (performance.now() - started) / 1000 }));
}

/** @returns {Promise<void>} */
async function send() {
  const queue = new Queue(values.queue, { connection, defaultJobOptions: { removeOnComplete: true } });
  const lines = readFileSync(0, "utf8").trimEnd().split("\n");
  const batch = Number(values.batch);
  const started = performance.now();
  for (let first = 0; first < lines.length; first += batch) {
    await queue.addBulk(lines.slice(first, first + batch).map((line) => ({ name: "job", data: JSON.parse(line) })));
  }
  printExit("sent", lines.length, started);
  await queue.close();
}

/** @returns {void} */
function work() {
  let started = 0;
  let handled = 0;
  const handle = async () => {
    started ||= performance.now();
  };
  const worker = new Worker(values.queue, handle, { connection, concurrency: Number(values.concurrency) });
  worker.on("completed", () => {
    if (++handled === Number(values["max-jobs"])) {
      printExit("handled", handled, started);
      void worker.close();
    }
  });
}

await (positionals[0] === "send" ? send() : work());
