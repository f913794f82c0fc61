// Runs a function's script, and finds out whether it is a Fission handler or an application.
"use strict";

const fs = require("node:fs");
const path = require("node:path");
const { pathToFileURL } = require("node:url");
const { buildHint } = require("./build-hint");
const { findEntry, splitEntryPoint } = require("./entry-point");
const { findExport, usableNames } = require("./exported");
const { ListenCapture, stopCaptures } = require("./listen-capture");
const { EntryPointError, describe, listing } = require("./load-error");
const { shouldRunAsMain, testsForMain } = require("./main-module");
const { requireAsMain, runPackageFile, runSingleFile } = require("./modules");
const { nodeRequire } = require("./node-loader.cjs");
const { isTypeScript } = require("./typescript");

/**
 * @typedef {InstanceType<typeof import("./application").Application>} Application
 * @typedef {InstanceType<typeof ListenCapture>} Capture
 * @typedef {{handler: import("./invoke").Handler, application?: undefined}
 *   | {application: Application, handler?: undefined}} Target
 */

/**
 * @typedef {object} Order
 * @property {string} filepath A folder, or a single file.
 * @property {string} entryPoint `file.export`, `file` or nothing.
 * @property {string} fileName The name that a single file had on its author's disk, or nothing.
 * @property {boolean} ownsProcess Whether no other function runs in this process.
 */

/**
 * @typedef {object} Script
 * @property {string} file
 * @property {string} name What messages call it.
 * @property {string} exportName
 * @property {string} lastResort An export to use if there is no default one.
 * @property {(asMain: boolean) => Promise<any>} run Gives its exports.
 * @property {() => any} rerunAsMain
 * @property {Script} [next] The script to run instead, unless this one exports a handler.
 * @property {string} [missing] Says that package.json names another script, which is missing.
 */

/**
 * By their scripts' exports. Node.js runs a script once, even if several functions of a host share it.
 * @type {WeakMap<object, Capture>}
 */
const earlierCaptures = new WeakMap();

/**
 * @param {Order} order
 * @returns {Promise<Target>}
 */
async function load(order) {
  const isFolder = fs.statSync(order.filepath).isDirectory();
  const script = isFolder ? packageScript(order) : singleScript(order);
  const capture = new ListenCapture(order.ownsProcess ? undefined : namesInStacks(order, isFolder));
  // An application reads files as it starts, before it can be told from a handler.
  const endVisit = isFolder && order.ownsProcess ? visitFolder(order.filepath) : undefined;
  /** @type {Target | undefined} */
  let target;
  try {
    target = await findTarget(script, capture, order);
    return target;
  } finally {
    endVisit?.({ stay: Boolean(target?.application) });
    if (target?.handler) capture.release();
    else if (!target) capture.stop();
  }
}

/**
 * Changes the working folder, and gives a function that changes it back, unless the script has chosen one itself.
 * @param {string} folder
 * @returns {(options: {stay: boolean}) => void}
 */
function visitFolder(folder) {
  const hostFolder = process.cwd();
  const { chdir } = process;
  chdir(folder);

  // The script often chooses this very folder, so only its call shows that it has.
  let hasChosen = false;
  /** @param {string} chosen */
  const observed = (chosen) => {
    chdir(chosen);
    hasChosen = true;
  };
  process.chdir = observed;
  return ({ stay }) => {
    if (process.chdir === observed) process.chdir = chdir;
    if (!stay && !hasChosen) process.chdir(hostFolder);
  };
}

/**
 * @param {Script} script
 * @param {Capture} capture
 * @param {Order} order
 * @returns {Promise<Target>}
 */
async function findTarget(script, capture, order) {
  const source = fs.readFileSync(script.file, "utf8");
  // A process has one main module. A script whose export is named, or that has a `next`, is not the program.
  const mayBeMain = order.ownsProcess && !script.exportName && !script.lastResort && !script.next;
  let isMain = mayBeMain && shouldRunAsMain(source);
  let exported = await run(script, isMain, order);
  let found = findExport(exported, script.exportName, script.lastResort);
  if (found?.kind === "handler" && !capture.hasServerFor(found.value)) return { handler: found.value };
  if (script.next) return findTarget(script.next, capture, order);
  if (!found && script.exportName) throw nothingToServe(script, exported);

  const { Application, waitForServer, waitIfAboutToListen } = applicationModules();
  const earlier = earlierCaptures.get(exported);
  if (earlier) {
    capture.stop();
    return { application: await Application.create(found, earlier, order.ownsProcess) };
  }

  if (!isMain && !found && !capture.hasCaught && /\brequire\.main\b/.test(source)) {
    isMain = true;
    exported = await script.rerunAsMain();
    found = findExport(exported, "", "");
  }
  if (!isMain && !capture.hasCaught && testsForMain(source)) {
    console.error(`${script.name} was not run as the main module, so any setup that it does only then was skipped.`);
  }
  if (found) await waitIfAboutToListen(capture, source, isMain);
  else await waitForServer(capture, order.filepath);
  if (!found && capture.servers.length === 0) throw nothingToServe(script, exported);

  if (exported === Object(exported)) earlierCaptures.set(exported, capture);
  return { application: await Application.create(found, capture, order.ownsProcess) };
}

/**
 * @param {Script} script
 * @param {boolean} asMain
 * @param {Order} order
 */
async function run(script, asMain, { filepath }) {
  try {
    return await script.run(asMain);
  } catch (error) {
    if (!isTypeScript(script.name)) throw error;
    const description = describe(error, filepath);
    const hint = buildHint(description, filepath);
    throw new EntryPointError(hint ? `${description}\n${hint}` : description);
  }
}

/** Loaded on first use, so that a handler's start doesn't pay for them. */
function applicationModules() {
  return { ...require("./application"), ...require("./listen-wait") };
}

/**
 * @param {Order} order
 * @returns {Script}
 */
function singleScript(order) {
  const [lastResort, exportName] = splitEntryPoint(order.entryPoint);
  const shownAs = shownPath(order);
  return {
    file: order.filepath,
    name: order.fileName ? path.basename(shownAs) : "the script",
    exportName,
    lastResort,
    run: (asMain) => runSingleFile(order.filepath, shownAs, asMain),
    rerunAsMain: () => runSingleFile(order.filepath, shownAs, true),
  };
}

/**
 * The path that errors give for a single file.
 * @param {Order} order
 */
function shownPath({ filepath, fileName }) {
  return path.resolve(path.dirname(filepath), path.basename(fileName || filepath));
}

/**
 * @param {Order} order
 * @returns {Script}
 */
function packageScript({ filepath, entryPoint }) {
  const folder = path.resolve(filepath);
  const { script, exportName, startScript, missing } = findEntry(folder, entryPoint);
  /** @type {(file: string) => Script} */
  const scriptAt = (file) => ({
    file,
    name: path.relative(folder, file),
    exportName,
    lastResort: "",
    run: (asMain) => runPackageFile(file, folder, asMain),
    rerunAsMain: () => requireAsMain(file),
  });
  return { ...scriptAt(script), next: startScript ? scriptAt(startScript) : undefined, missing };
}

/**
 * How a stack trace names a package's files.
 * @param {Order} order
 * @param {boolean} isFolder
 * @returns {import("./listen-capture").Owner}
 */
function namesInStacks(order, isFolder) {
  const name = isFolder ? path.join(fs.realpathSync(order.filepath), "/") : `${shownPath(order)}:`;
  return { filepath: order.filepath, names: [name, pathToFileURL(name).href] };
}

/**
 * @param {Script} script
 * @param {unknown} exported
 */
function nothingToServe({ name, exportName, missing }, exported) {
  const problem = exportName
    ? `exports no function "${exportName}"`
    : "has no function as its default export, exports no application, and did not call listen()";
  const message = `${name} ${problem}; it exports: ${listing(usableNames(exported))}`;
  return new EntryPointError(missing ? `${missing}\nInstead, ${message}` : message);
}

/**
 * Lets a package's CommonJS modules be collected. Node.js never lets go of ES modules.
 * @param {string} filepath
 */
function forget(filepath) {
  stopCaptures(filepath);
  const root = path.join(fs.existsSync(filepath) ? fs.realpathSync(filepath) : filepath, "/");
  for (const [file, cached] of Object.entries(nodeRequire.cache)) {
    if (file.startsWith(root)) delete nodeRequire.cache[file];
    else if (cached) cached.children = cached.children.filter((child) => !child.filename.startsWith(root));
  }
}

module.exports = { applicationModules, forget, load };
