// Runs a function's script, as CommonJS or as an ES module, with the runtime's modules in reach.
"use strict";

const fs = require("node:fs");
const Module = require("node:module");
const path = require("node:path");
const { pathToFileURL } = require("node:url");
const vm = require("node:vm");
const { nodeImport, nodeRequire } = require("./node-loader.cjs");
const typescript = require("./typescript");

const COMMONJS_NAMES = ["exports", "require", "module", "__filename", "__dirname"];
const MODULE_SYNTAX = /Cannot use .?import|Unexpected token 'export'|await is only valid/;
const PUBLIC_MODULES = path.join(__dirname, "public");
const NEEDS_IMPORT = ["ERR_REQUIRE_ESM", "ERR_REQUIRE_ASYNC_MODULE"];

// `require` looks in NODE_PATH last. Node.js reads the variable at start-up, and again on this call.
process.env.NODE_PATH = [process.env.NODE_PATH, PUBLIC_MODULES, path.join(__dirname, "node_modules")]
  .filter(Boolean)
  .join(path.delimiter);
/** @type {any} */ (Module)._initPaths();

// The features that this file uses are the runtime's choice, so a function's log shouldn't warn of them.
const { emitWarning } = process;
process.emitWarning = (/** @type {any} */ warning, /** @type {any[]} */ ...rest) => {
  if (!/^VM Modules /.test(warning)) emitWarning(warning, ...rest);
};

/**
 * Runs a lone file and gives its exports. It has no package.json, so its syntax decides its module type.
 * @param {string} file
 * @param {string} shownAs The path that errors give for it, whose extension tells whether it is TypeScript.
 * @param {boolean} asMain Whether `require.main` is its module.
 * @returns {Promise<unknown>}
 */
async function runSingleFile(file, shownAs, asMain) {
  const source = fs.readFileSync(file, "utf8").replace(/^\uFEFF/, "");
  const isTypeScript = typescript.isTypeScript(shownAs);
  const commonJs = isTypeScript ? typescript.transpile(source, shownAs, "commonjs") : source;
  let body;
  try {
    body = vm.compileFunction(commonJs, COMMONJS_NAMES, { filename: shownAs, importModuleDynamically: importShared });
  } catch (error) {
    if (!MODULE_SYNTAX.test(String(error)) && !/^\s*(import|export)\b/m.test(source)) throw error;
    return runModule(isTypeScript ? typescript.transpile(source, shownAs, "module") : source, file, shownAs);
  }
  const script = new Module(file);
  script.filename = file;
  const requireHere = Module.createRequire(shownAs);
  if (asMain) requireHere.main = script;
  script.require = requireHere;
  body.call(script.exports, script.exports, requireHere, script, file, path.dirname(file));
  script.loaded = true;
  return script.exports;
}

/**
 * @param {string} source
 * @param {string} filename
 * @param {string} shownAs
 */
async function runModule(source, filename, shownAs) {
  const url = pathToFileURL(filename).href;
  const script = new vm.SourceTextModule(source, {
    identifier: pathToFileURL(shownAs).href,
    initializeImportMeta: (meta) => Object.assign(meta, { url, filename, dirname: path.dirname(filename) }),
    importModuleDynamically: importShared,
  });
  await script.link(async (specifier) => {
    const exported = await importShared(specifier);
    const names = Object.keys(exported);
    return new vm.SyntheticModule(names, function () {
      for (const name of names) this.setExport(name, exported[name]);
    });
  });
  await script.evaluate();
  return script.namespace;
}

/**
 * Imports one of Node.js's modules or the runtime's, which is all that a lone file can have.
 * @param {string} specifier
 * @returns {Promise<any>}
 */
function importShared(specifier) {
  return nodeImport(specifier === "fissile" ? pathToFileURL(path.join(PUBLIC_MODULES, "fissile.js")).href : specifier);
}

let hooksRegistered = false;

/**
 * Runs a script of a package folder and gives its exports.
 * @param {string} file
 * @param {string} folder
 * @returns {Promise<unknown>}
 */
async function runPackageFile(file, folder) {
  const isTypeScript = typescript.isTypeScript(file);
  if (isTypeScript) typescript.enableRequire();
  try {
    // Without the hooks, `import()` either refuses TypeScript or lacks part of it.
    return await (isTypeScript ? nodeRequire(file) : requireOrImport(file));
  } catch (/** @type {any} */ error) {
    const needsImport = isTypeScript && NEEDS_IMPORT.includes(error?.code);
    if (!needsImport && error?.code !== "ERR_MODULE_NOT_FOUND" && !MODULE_SYNTAX.test(error?.message)) throw error;
  }
  // Hooks cost a thread and tens of milliseconds, so only packages that fail without them get them.
  if (!hooksRegistered) Module.register(pathToFileURL(path.join(__dirname, "hooks.mjs")));
  hooksRegistered = true;
  const root = pathToFileURL(path.join(fs.realpathSync(folder), "/")).href;
  return nodeImport(`${pathToFileURL(fs.realpathSync(file))}?package=${root.length}`);
}

/** @param {string} file */
function requireOrImport(file) {
  try {
    if (!file.endsWith(".mjs")) return nodeRequire(file);
  } catch (/** @type {any} */ error) {
    if (!NEEDS_IMPORT.includes(error?.code)) throw error;
  }
  return nodeImport(pathToFileURL(file).href);
}

/**
 * Runs a package's CommonJS script once more, as the program, and gives its exports.
 * @param {string} file
 * @returns {unknown}
 */
function rerunAsMain(file) {
  delete nodeRequire.cache[nodeRequire.resolve(file)];
  return /** @type {any} */ (Module)._load(file, null, true);
}

module.exports = { rerunAsMain, runPackageFile, runSingleFile };
