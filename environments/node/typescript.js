// Runs TypeScript that has not been built. Types are removed and not checked, and every line keeps its number.
"use strict";

const fs = require("node:fs");
const path = require("node:path");
const { nodeRequire } = require("./node-loader.cjs");

const EXTENSIONS = [".ts", ".mts", ".cts"];

/** @param {string} file */
function isTypeScript(file) {
  return EXTENSIONS.includes(path.extname(file).toLowerCase());
}

/**
 * @param {string} source
 * @param {string} file
 * @param {"commonjs" | "module"} format
 * @returns {string}
 */
function transpile(source, file, format) {
  // Loaded on first use, since it takes longer to load than the whole runtime.
  const { transform } = nodeRequire("sucrase");
  const transforms = format === "module" ? ["typescript"] : ["typescript", "imports"];
  try {
    const options = { transforms, disableESTransforms: true, preserveDynamicImport: true };
    return transform(source.replace(/^\uFEFF/, ""), options).code;
  } catch (/** @type {any} */ error) {
    if (!error.loc) throw error;
    // In the form of Node.js's own, and without the transpiler's frames.
    const message = error.message.replace(/ \(\d+:\d+\)$/, "");
    const line = source.split("\n")[error.loc.line - 1] ?? "";
    const stack = `${file}:${error.loc.line}\n${line.trimEnd()}\n\nSyntaxError: ${message}`;
    throw Object.assign(new SyntaxError(message), { stack });
  }
}

/**
 * Whether a file is an ES module by its extension or by the nearest package.json, as it is to the compiler.
 * @param {string} file
 */
function isDeclaredModule(file) {
  if (!file.endsWith(".ts")) return file.endsWith(".mts");
  for (let folder = path.dirname(file); folder !== path.dirname(folder); folder = path.dirname(folder)) {
    const manifest = path.join(folder, "package.json");
    if (fs.existsSync(manifest)) return nodeRequire(manifest).type === "module";
  }
  return false;
}

/**
 * TypeScript may name a neighbour `./a.ts` as `./a.js` or `./a`. This gives the name of the file that exists.
 * @param {string} specifier
 * @param {string} importer
 */
function resolveImport(specifier, importer) {
  if (!isTypeScript(importer) || !/^\.\.?(\/|$)/.test(specifier)) return specifier;
  const completed = [".ts", ".js", "/index.ts", "/index.js"].map((ending) => specifier + ending);
  const choices = [specifier, specifier.replace(/\.([mc]?)js$/, ".$1ts"), ...completed];
  const folder = path.dirname(importer);
  const exists = (/** @type {string} */ file) => fs.existsSync(file) && fs.statSync(file).isFile();
  return choices.find((choice) => exists(path.join(folder, choice))) ?? specifier;
}

/** Lets `require` load TypeScript files. */
function enableRequire() {
  for (const extension of EXTENSIONS) nodeRequire.extensions[extension] = runCommonJs;
}

/**
 * @param {any} script A module that is being loaded.
 * @param {string} file
 */
function runCommonJs(script, file) {
  if (isDeclaredModule(file)) throw Object.assign(new Error(`${file} is an ES module`), { code: "ERR_REQUIRE_ESM" });
  const requireExactly = script.require.bind(script);
  script.require = (/** @type {string} */ specifier) => requireExactly(resolveImport(specifier, file));
  script._compile(transpile(fs.readFileSync(file, "utf8"), file, "commonjs"), file, "commonjs");
}

module.exports = { enableRequire, isDeclaredModule, isTypeScript, resolveImport, transpile };
