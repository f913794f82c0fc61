// Tells from a script's source whether to run it as the main module, as `node script.js` would.
//
// A handler must not be run so, since its own test for that may guard a command line or a server for
// development. Only its exports tell for certain that a script is a handler, and by then it has run.
// So these patterns are cautious: when in doubt, a script is not the main module.
"use strict";

const LISTEN_CALL = /\.listen\s*\(|\bserve\s*\(/;
const MAIN_TEST = /\brequire\.main\b|\bmodule\.parent\b|\bimport\.meta\.main\b|\bargv\[1\]/;
const CLUSTER_IMPORT = /["'](node:)?cluster["']/;

// The group is the exported variable or the `{` of an object. Any other expression leaves it out.
const DEFAULT_EXPORT =
  /\b(?:export\s+default\b|(?:module\.exports|exports\.default|export)\s*=(?!=))\s*(\{|\w+(?=[ \t]*(?:;|\/\/|$)))?/gm;
const OTHER_DEFAULT_EXPORT = /\bas\s+default\b|["']default["']\s*[\],]|[{,]\s*default\s*[:,}(]/;
const NAMED_APP_EXPORT = /\bexport\s+(const|let|var)\s+app\b|\bexports\.app\b|\bexport(s\s*=)?\s*\{[^{}]*\bapp\b/;
const MAKES_APPLICATION = String.raw`(express\s*\(|require\(["']express["']\)\s*\(|new\s+(Hono|Koa)\b)`;

/** @param {string} source */
function callsListen(source) {
  return LISTEN_CALL.test(source);
}

/** @param {string} source */
function testsForMain(source) {
  return MAIN_TEST.test(source);
}

/** @param {string} source */
function shouldRunAsMain(source) {
  // As the main module, a script that uses node:cluster would start workers that open real ports.
  if (!testsForMain(source) || CLUSTER_IMPORT.test(source) || OTHER_DEFAULT_EXPORT.test(source)) return false;

  const defaults = [...source.matchAll(DEFAULT_EXPORT)].map((match) => match[1]);
  const mayExportHandler = defaults.some((name) => name !== "{" && !(name && isApplication(name, source)));
  if (mayExportHandler) return false;

  // An exported application is served anyway. If its script doesn't listen, the test guards some other job.
  const exportsApplication = defaults.length > 0 || NAMED_APP_EXPORT.test(source);
  return callsListen(source) || !exportsApplication;
}

/**
 * @param {string} variable Only word characters.
 * @param {string} source
 */
function isApplication(variable, source) {
  const listens = new RegExp(String.raw`(?<![.\w])${variable}\.listen\s*\(`);
  const isMade = new RegExp(String.raw`\bconst\s+${variable}\s*(:\s*[\w.]+\s*)?=\s*${MAKES_APPLICATION}`);
  return listens.test(source) || isMade.test(source);
}

module.exports = { callsListen, shouldRunAsMain, testsForMain };
