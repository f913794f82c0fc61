// Finds the script that an entry point names, or the one that a package starts with.
"use strict";

const fs = require("node:fs");
const path = require("node:path");
const { EntryPointError, listing } = require("./load-error");
const { nodeRequire } = require("./node-loader.cjs");

const JAVASCRIPT = [".js", ".mjs", ".cjs"];
const TYPESCRIPT = [".ts", ".mts", ".cts"];
const SCRIPT = /^[^.].*\.[mc]?[jt]s$/;
const RUNNERS = ["node", "nodemon", "tsx", "ts-node"];
const FLAGS_WITH_VALUES = ["-r", "--require", "--import", "--loader", "--env-file", "-C", "--conditions"];

/**
 * @typedef {object} Entry
 * @property {string} script
 * @property {string} exportName Empty for the default export.
 * @property {string} [startScript] The script to run instead, unless `script` exports a handler.
 * @property {string} [missing] Says that package.json names another script, which is missing.
 */

/**
 * @param {string} entryPoint `file.export`, `file` or nothing.
 * @returns {[file: string, exportName: string]}
 */
function splitEntryPoint(entryPoint) {
  const dot = SCRIPT.test(path.basename(entryPoint)) ? -1 : entryPoint.lastIndexOf(".");
  return dot > entryPoint.lastIndexOf("/") ? [entryPoint.slice(0, dot), entryPoint.slice(dot + 1)] : [entryPoint, ""];
}

/**
 * @param {string} folder
 * @param {string} entryPoint
 * @returns {Entry}
 */
function findEntry(folder, entryPoint) {
  const [file, exportName] = splitEntryPoint(entryPoint);
  if (!file) return { ...findDefault(folder), exportName };
  const named = findScript(folder, file);
  if (named) return { script: named, exportName };
  const whole = findScript(folder, entryPoint);
  if (whole) return { script: whole, exportName: "" };
  throw notFound(`the package has no script "${file}"`, folder);
}

/**
 * @param {string} folder
 * @returns {Omit<Entry, "exportName">}
 */
function findDefault(folder) {
  const names = fs.readdirSync(folder);
  const manifest = names.includes("package.json") ? nodeRequire(path.join(folder, "package.json")) : {};
  const main = typeof manifest.main === "string" ? manifest.main : "";
  const mainScript = main && findScript(folder, main);
  if (mainScript) return { script: mainScript };

  const started = startedFile(String(manifest.scripts?.start ?? ""));
  const startScript = started && findScript(folder, started);
  let missing;
  if (main && !startScript) missing = describeMissing(`"main"`, main, manifest);
  else if (started && !startScript) missing = describeMissing(`"start" script`, started, manifest);

  // `npm init` names a `main` that many packages never have, so a missing one is no error yet.
  const index = findScript(folder, "index", JAVASCRIPT) ?? findScript(folder, "main", JAVASCRIPT);
  if (index) return { script: index, startScript: startScript === index ? undefined : startScript, missing };
  const script = startScript || onlyScript(folder, names, JAVASCRIPT) || (!missing && findUsual(folder, names));
  if (script) return { script, missing };
  throw notFound(missing ?? "the function needs an entry point", folder);
}

/**
 * @param {string} folder
 * @param {string[]} names
 */
function findUsual(folder, names) {
  const usual = ["index", "main", "server", "app", "src/index"].map((stem) => findScript(folder, stem));
  return usual.find(Boolean) ?? onlyScript(folder, names, TYPESCRIPT);
}

/**
 * The file that a `start` script such as `NODE_ENV=production node --no-warnings dist/server.js` runs.
 * @param {string} commandLine
 */
function startedFile(commandLine) {
  // Earlier commands prepare for the last, as migrations do.
  const lastCommand = commandLine.split("&&").at(-1) ?? "";
  const words = (lastCommand.match(/"[^"]*"|'[^']*'|\S+/g) ?? []).map((word) => word.replace(/^["']|["']$/g, ""));
  const runner = words.findIndex((word) => RUNNERS.includes(word));
  if (runner < 0) return undefined;
  const args = words.slice(runner + 1);
  return args.find((word, index) => !word.startsWith("-") && !FLAGS_WITH_VALUES.includes(args[index - 1]));
}

/**
 * @param {string} field
 * @param {string} file
 * @param {{scripts?: {build?: string}}} manifest
 */
function describeMissing(field, file, manifest) {
  const hint = manifest.scripts?.build
    ? `if its "build" script makes that file, deploy the project as source (--src), so that the script is run`
    : `it has no "build" script that could make that file`;
  return `package.json's ${field} names ${file}, which is missing; ${hint}`;
}

/**
 * @param {string} folder
 * @param {string} stem
 * @param {string[]} [extensions] By default, those of JavaScript and then those of TypeScript.
 * @returns {string | undefined}
 */
function findScript(folder, stem, extensions) {
  if (!extensions) {
    return findScript(folder, stem, JAVASCRIPT) ?? findScript(folder, stem.replace(/\.[mc]?js$/, ""), TYPESCRIPT);
  }
  const endings = [...extensions, "", ...extensions.map((extension) => `/index${extension}`)];
  const isFile = (/** @type {string} */ file) => fs.existsSync(file) && fs.statSync(file).isFile();
  return endings.map((ending) => path.join(folder, stem) + ending).find(isFile);
}

/**
 * @param {string} folder
 * @param {string[]} names
 * @param {string[]} extensions
 */
function onlyScript(folder, names, extensions) {
  const scripts = names.filter((name) => SCRIPT.test(name) && extensions.includes(path.extname(name)));
  return scripts.length === 1 ? path.join(folder, scripts[0]) : undefined;
}

/**
 * Lists the scripts of the top two levels, which shows a wrapping folder for what it is.
 * @param {string} problem
 * @param {string} folder
 */
function notFound(problem, folder) {
  const scripts = fs.readdirSync(folder, { withFileTypes: true }).flatMap((entry) => {
    if (!entry.isDirectory()) return SCRIPT.test(entry.name) ? [entry.name] : [];
    const inside = entry.name === "node_modules" ? [] : fs.readdirSync(path.join(folder, entry.name));
    return inside.filter((name) => SCRIPT.test(name)).map((name) => `${entry.name}/${name}`);
  });
  return new EntryPointError(`${problem}; the package holds: ${listing(scripts)}`);
}

module.exports = { findEntry, splitEntryPoint };
