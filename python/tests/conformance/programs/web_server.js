// The server of common.WebClient, with Node. Each word passes through a timer, a worker thread and libuv's pool.
const { once } = require("events");
const { open } = require("fs/promises");
const http = require("http");
const { setTimeout: sleep } = require("timers/promises");
const { Worker } = require("worker_threads");

const keeper = new Worker(
  `const { parentPort } = require("worker_threads");
   const words = [];
   parentPort.on("message", (word) => parentPort.postMessage((words.push(word), words)));`,
  { eval: true },
);
const log = open("words.log", "w");
let words = [];

const server = http.createServer(async (request, response) => {
  if (request.method === "GET") {
    return response.end([process.pid, ...words].join(" "));
  }
  const word = request.url.slice(1);
  await sleep(20);
  keeper.postMessage(word);
  [words] = await once(keeper, "message");
  await (await log).write(`${word}\n`);
  global.gc();
  response.end("added");
});
server.keepAliveTimeout = server.headersTimeout = server.requestTimeout = 0;
server.listen(Number(process.argv[2]), "127.0.0.1");
