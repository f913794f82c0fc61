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
const MODULE_SOURCE = /^\s*(import\s*[\w{*"']|export\b)|\bimport\.meta\b/m;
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
 * @param {boolean} asMain Whether it runs as the main module.
 * @returns {Promise<unknown>}
 */
async function runSingleFile(file, shownAs, asMain) {
  const source = fs.readFileSync(file, "utf8").replace(/^\uFEFF/, "");
  if (asMain) setProgram(file);
  const isTypeScript = typescript.isTypeScript(shownAs);
  const commonJs = isTypeScript ? typescript.transpile(source, shownAs, "commonjs") : source;
  let body;
  try {
    body = vm.compileFunction(commonJs, COMMONJS_NAMES, { filename: shownAs, importModuleDynamically: importShared });
  } catch (error) {
    if (!MODULE_SYNTAX.test(String(error)) && !/^\s*(import|export)\b/m.test(source)) throw error;
    return runModule(isTypeScript ? typescript.transpile(source, shownAs, "module") : source, file, shownAs, asMain);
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
 * @param {boolean} main
 */
async function runModule(source, filename, shownAs, main) {
  const url = pathToFileURL(filename).href;
  const script = new vm.SourceTextModule(source, {
    identifier: pathToFileURL(shownAs).href,
    initializeImportMeta: (meta) => Object.assign(meta, { url, filename, dirname: path.dirname(filename), main }),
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
 * @param {boolean} asMain Whether it runs as the main module.
 * @returns {Promise<unknown>}
 */
async function runPackageFile(file, folder, asMain) {
  const isTypeScript = typescript.isTypeScript(file);
  if (isTypeScript) typescript.enableRequire();
  try {
    if (asMain) {
      setProgram(fs.realpathSync(file));
      const source = fs.readFileSync(file, "utf8");
      // Only the hooks can set this property.
      if (source.includes("import.meta.main")) return importWithHooks(file, folder);
      // Given an ES module, `requireAsMain` would start it and return no exports.
      if (isTypeScript || !MODULE_SOURCE.test(source)) return requireAsMain(file);
    }
    // Without the hooks, `import()` either refuses TypeScript or lacks part of it.
    return await (isTypeScript ? nodeRequire(file) : requireOrImport(file));
  } catch (/** @type {any} */ error) {
    const needsImport = isTypeScript && NEEDS_IMPORT.includes(error?.code);
    if (!needsImport && error?.code !== "ERR_MODULE_NOT_FOUND" && !MODULE_SYNTAX.test(error?.message)) throw error;
  }
  return importWithHooks(file, folder);
}

/**
 * Hooks cost a thread and tens of milliseconds, so only packages that fail without them get them.
 * @param {string} file
 * @param {string} folder
 */
function importWithHooks(file, folder) {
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
 * Runs a package's CommonJS script as the main module, even if it has run before, and gives its exports.
 * @param {string} file
 * @returns {unknown}
 */
function requireAsMain(file) {
  delete nodeRequire.cache[nodeRequire.resolve(file)];
  return /** @type {any} */ (Module)._load(file, null, true);
}

/**
 * Gives the process the arguments of `node <file>`, which an ES module compares with its own URL.
 * @param {string} file
 */
function setProgram(file) {
  process.argv.splice(1, Infinity, file);
}

module.exports = { requireAsMain, runPackageFile, runSingleFile };
