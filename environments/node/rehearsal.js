// Loads and calls sample functions before the runtime listens.
//
// V8 compiles each function when it is first called, and Express and Node.js load some modules
// only when they need them. The first real request shouldn't pay for either.
"use strict";

const { Console } = require("node:console");
const { once } = require("node:events");
const fs = require("node:fs");
const net = require("node:net");
const os = require("node:os");
const path = require("node:path");
const { Writable } = require("node:stream");
const loader = require("./loader");

const ROUNDS = 2;
const SAMPLE = path.join(__dirname, "sample");
const ORDERS = [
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

/** A folder that only this user can enter, since whoever reaches the socket can load code. */
function privateFolder() {
  for (const parent of [os.tmpdir(), "/tmp", "/dev/shm"]) {
    try {
      // A socket's path has room for about 100 bytes.
      if (parent.length < 70) return fs.mkdtempSync(path.join(parent, "fissile-"));
    } catch {
      // A container's file system may be read-only.
    }
  }
  return undefined;
}

/**
 * Opens connections to the server, and leaves it not listening.
 * @param {import("node:http").Server} server
 * @param {number} count
 */
async function connect(server, count) {
  const folder = privateFolder();
  if (!folder) return [];
  const door = net.createServer({ allowHalfOpen: true }, (socket) => server.emit("connection", socket));
  const address = path.join(folder, "socket");
  await once(door.listen(address), "listening");
  const sockets = [];
  while (sockets.length < count) {
    sockets.push(net.connect(address));
    await once(door, "connection");
  }
  door.close();
  fs.rmSync(folder, { recursive: true });
  return sockets;
}

/**
 * @param {import("node:http").Server} server
 * @param {() => void} replaceHost Gives the server a host with no function.
 */
async function rehearse(server, replaceHost) {
  for (const [turn, socket] of (await connect(server, ROUNDS * ORDERS.length)).entries()) {
    replaceHost();
    const order = JSON.stringify(ORDERS[turn % ORDERS.length]);
    for (const request of [post("/v2/specialize", "application/json", order), ...CALLS]) {
      socket.write(request);
      const reply = String(await once(socket, "data"));
      if (!reply.startsWith("HTTP/1.1 2")) throw new Error(`its own sample function failed: ${reply}`);
    }
    await once(socket.end(), "close");
    loader.forget(SAMPLE);
  }
  new Console(new Writable({ write: (_text, _encoding, done) => done() })).log("%s", "", { a: [1] });
  process.stdout.write("");
  process.stderr.write("");
}

module.exports = { rehearse };
