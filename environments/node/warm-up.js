// Loads and calls sample functions while the runtime waits for its first load request.
//
// V8 compiles each function when it is first called, and Express and Node.js load some modules
// only when they need them. The first real request shouldn't pay for either. The samples have
// hosts and servers of their own, so a real request can never reach one.
"use strict";

const { Console } = require("node:console");
const { once } = require("node:events");
const fs = require("node:fs");
const net = require("node:net");
const path = require("node:path");
const { Writable } = require("node:stream");
const { setImmediate } = require("node:timers/promises");
const { deferredLoads } = require("./deferred");
const { Host } = require("./host");
const { createServer } = require("./http-server");
const loader = require("./loader");
const { privateFolder } = require("./private-folder");

// On Node.js 22 a full collection falls at the end of the second round, and undoes some of its work.
const ROUNDS = 3;
const SAMPLE = path.join(__dirname, "sample");
const LOAD_REQUESTS = [
  { filepath: path.join(SAMPLE, "module.mjs"), functionName: "" },
  { filepath: SAMPLE, functionName: "sample.callback" },
  { filepath: SAMPLE, functionName: "sample" },
  { filepath: path.join(SAMPLE, "sample.js"), functionName: "" },
];
const HEADERS =
  "Host: localhost\r\nUser-Agent: fissile\r\nAccept: */*\r\nForwarded: host=localhost;\r\n" +
  "X-Forwarded-For: 127.0.0.1\r\nX-Forwarded-Host: localhost\r\nX-Fission-Full-Url: /\r\n" +
  "X-Fission-Function-Name: a\r\nX-Fission-Function-Namespace: a\r\nX-Fission-Function-Uid: a\r\n" +
  "X-Fission-Function-Resourceversion: 1\r\nX-Fission-Request-Id: 1\r\n";
const CALLS = [
  post("/", "application/json", '{"a": [1, "b"]}'),
  post("/", "application/x-www-form-urlencoded", "a=b"),
  post("/", "text/plain", "a"),
  `GET /?name=a HTTP/1.1\r\n${HEADERS}\r\n`,
  `GET / HTTP/1.1\r\n${HEADERS}\r\n`,
];

/**
 * @param {string} url
 * @param {string} type
 * @param {string} body
 */
function post(url, type, body) {
  const length = Buffer.byteLength(body);
  return `POST ${url} HTTP/1.1\r\n${HEADERS}Content-Type: ${type}\r\nContent-Length: ${length}\r\n\r\n${body}`;
}

/**
 * Opens a connection to each server, and leaves them not listening.
 * @param {import("node:http").Server[]} servers
 */
async function connect(servers) {
  // Whoever reaches the socket can load code.
  const folder = privateFolder();
  if (!folder) return [];
  const listener = net.createServer({ allowHalfOpen: true });
  const address = path.join(folder, "socket");
  await once(listener.listen(address), "listening");
  const sockets = [];
  for (const server of servers) {
    sockets.push(net.connect(address));
    const [accepted] = await once(listener, "connection");
    server.emit("connection", accepted);
  }
  listener.close();
  fs.rmSync(folder, { recursive: true });
  return sockets;
}

/**
 * Loads a sample and calls it, pausing after each reply.
 * @param {net.Socket} socket
 * @param {import("./host").LoadRequest} loadRequest
 */
async function* callSample(socket, loadRequest) {
  try {
    for (const request of [post("/v2/specialize", "application/json", JSON.stringify(loadRequest)), ...CALLS]) {
      socket.write(request);
      const reply = String(await once(socket, "data"));
      if (!reply.startsWith("HTTP/1.1 2")) throw new Error(`its own sample function failed: ${reply}`);
      yield;
    }
    await once(socket.end(), "close");
  } finally {
    loader.forget(SAMPLE);
  }
}

/** The warm-up, which pauses wherever it can be abandoned. */
async function* steps() {
  // A load request may have come while this file was loading.
  yield;
  // A module that loads here may defer others, which then join the list.
  for (const load of deferredLoads) {
    load();
    yield;
  }
  // No sample is an application, since its other kind of request would slow node:http down for handlers.
  loader.applicationModules();
  yield;
  const createHost = () => new Host({ many: false, ownsProcess: false, codePath: "" });
  const servers = Array.from({ length: ROUNDS * LOAD_REQUESTS.length }, () => createServer(createHost()));
  const sockets = await connect(servers);
  try {
    for (const [turn, socket] of sockets.entries()) {
      yield;
      yield* callSample(socket, LOAD_REQUESTS[turn % LOAD_REQUESTS.length]);
    }
  } finally {
    for (const socket of sockets) socket.destroy();
  }
  new Console(new Writable({ write: (_text, _encoding, done) => done() })).log("%s", "", { a: [1] });
  process.stdout.write("");
  process.stderr.write("");
}

/** @param {() => boolean} interrupted Asked between steps. True ends the warm-up. */
async function runSamples(interrupted) {
  const remaining = steps();
  while (!(await remaining.next()).done) {
    // The event loop takes one turn to accept a real connection, and another to read its load request.
    await setImmediate();
    await setImmediate();
    if (interrupted()) await remaining.return();
  }
}

module.exports = { runSamples };
