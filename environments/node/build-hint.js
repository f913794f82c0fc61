// Recognizes the errors of TypeScript that can't run without a build, and says what to do.
"use strict";

const fs = require("node:fs");
const path = require("node:path");

const DECORATOR = /(^|[\s(,{;])@[A-Za-z_$]/;
const JSON_IMPORT = /\bERR_IMPORT_(ASSERTION_TYPE|ATTRIBUTE)_MISSING\b/;
const MISSING_MODULE = /Cannot find (?:module|package) '([^']+)'/;
// No package of npm's can have such a name.
const USUAL_ALIAS = /^[@~](\/|$)/;

/**
 * @param {string} description Of the error that a TypeScript script failed with.
 * @param {string} filepath The package.
 * @returns {string | undefined}
 */
function buildHint(description, filepath) {
  const cause = findCause(description, filepath);
  if (!cause) return undefined;
  const hasBuildScript = /"build"\s*:\s*"/.test(readIfPresent(filepath, "package.json"));
  const build = hasBuildScript ? `package.json has a "build" script, so` : `Add a "build" script to package.json,`;
  return (
    `This TypeScript was run without a build, but ${cause}. ${build} deploy the project as source (--src), ` +
    `and name the built file, such as dist/main.js, as the entry point or as "main".`
  );
}

/**
 * @param {string} description
 * @param {string} filepath
 */
function findCause(description, filepath) {
  if (description.includes("SyntaxError") && DECORATOR.test(description)) return "decorators need one";
  // The compiler leaves both of these imports as they are.
  if (JSON_IMPORT.test(description)) return `a JSON import needs either \`with { type: "json" }\` or a bundler`;
  const specifier = MISSING_MODULE.exec(description)?.[1];
  if (specifier && isAlias(specifier, filepath)) return `tsconfig.json's "paths" need a bundler, such as esbuild`;
  return undefined;
}

/**
 * @param {string} specifier
 * @param {string} filepath
 */
function isAlias(specifier, filepath) {
  // A tsconfig.json may have comments, so it is not parsed as JSON.
  const paths = /"paths"\s*:\s*\{([^}]*)/.exec(readIfPresent(filepath, "tsconfig.json"))?.[1] ?? "";
  const aliases = [...paths.matchAll(/"([^"]+?)(?:\/\*)?"\s*:/g)].map((match) => match[1]);
  return USUAL_ALIAS.test(specifier) || aliases.some((alias) => `${specifier}/`.startsWith(`${alias}/`));
}

/**
 * @param {string} filepath
 * @param {string} name
 */
function readIfPresent(filepath, name) {
  const file = path.join(filepath, name);
  return fs.existsSync(file) ? fs.readFileSync(file, "utf8") : "";
}

module.exports = { buildHint };
