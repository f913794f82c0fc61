// The notes are kept in memory, where a real application would use a database.
"use strict";

const { EventEmitter } = require("node:events");
const express = require("express");

/** @typedef {{id: number, text: string}} Note */

/** @type {Map<number, Note>} */
const notes = new Map();
const changes = new EventEmitter().setMaxListeners(0);
let lastId = 0;

const router = express.Router();

router.get("/", (_request, response) => {
  response.json([...notes.values()]);
});

router.post("/", (request, response) => {
  const text = request.body?.text;
  if (typeof text !== "string" || !text) {
    response.status(400).json({ error: "a note needs a text" });
    return;
  }
  lastId += 1;
  const note = { id: lastId, text };
  notes.set(note.id, note);
  changes.emit("note", note);
  const url = `${request.protocol}://${request.get("host")}${request.baseUrl}/${note.id}`;
  response.status(201).location(url).json(note);
});

router.get("/events", (_request, response) => {
  const send = (/** @type {Note} */ note) => response.write(`data: ${JSON.stringify(note)}\n\n`);
  response.type("text/event-stream").flushHeaders();
  changes.on("note", send);
  response.on("close", () => changes.off("note", send));
});

router.get("/:id", (request, response) => {
  const note = notes.get(Number(request.params.id));
  if (note) response.json(note);
  else response.status(404).json({ error: "no such note" });
});

router.delete("/:id", (request, response) => {
  response.sendStatus(notes.delete(Number(request.params.id)) ? 204 : 404);
});

module.exports = router;
