// Explains why a function did not load.
"use strict";

const fs = require("node:fs");
const path = require("node:path");
const { pathToFileURL } = require("node:url");
const { inspect } = require("node:util");
const vm = require("node:vm");

const NAMES_LISTED = 30;
const IMPORTER = path.join(__dirname, "node-loader.cjs");
// What hooks.mjs adds to the URLs of a package's modules.
const PACKAGE_QUERY = /\?package=\d+/g;

/** The entry point gives nothing that can be served. The message says why, and is shown with no stack. */
class EntryPointError extends Error {}

/** @param {string[]} names */
function listing(names) {
  return (names.slice(0, NAMES_LISTED).join(", ") || "none") + (names.length > NAMES_LISTED ? ", ..." : "");
}

/**
 * The error as Node.js would print it, less the frames of Node.js and of the runtime.
 * @param {unknown} error
 * @param {string} filepath
 */
function describe(error, filepath) {
  if (error instanceof EntryPointError) return error.message;
  const text = error instanceof SyntaxError ? locate(error) : (Object(error).stack ?? inspect(error));
  const ours = (/** @type {string} */ line) =>
    /^\s+at .*\bnode:/.test(line) || (/^(\s+at|-) /.test(line) && line.includes(__dirname));
  const lines = String(text).replace(PACKAGE_QUERY, "").split("\n");
  const trimmed = lines.filter((line) => !ours(line)).join("\n").replace(` imported from ${IMPORTER}`, "");
  const isFile = fs.existsSync(filepath) && fs.statSync(filepath).isFile();
  const root = path.join(isFile ? path.dirname(filepath) : filepath, "/");
  return root === "/" ? trimmed : trimmed.replaceAll(pathToFileURL(root).href, "").replaceAll(root, "");
}

/**
 * The error's stack, headed by the offending line. For an ES module Node.js keeps that line aside,
 * and adds it only when the error is thrown out of a script.
 * @param {SyntaxError} error
 */
function locate(error) {
  const { stack } = error;
  try {
    vm.runInNewContext("throw error", { error }, { filename: __filename });
  } catch {
    // This is `error` again.
  }
  return error.stack?.startsWith(__filename) || !stack?.startsWith("SyntaxError") ? stack : error.stack;
}

module.exports = { EntryPointError, describe, listing };
