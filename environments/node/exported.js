// Finds the handler or the application among a script's exports.
"use strict";

const http = require("node:http");

/**
 * @typedef {"handler" | "express" | "server" | "fastify" | "koa" | "fetch"} Kind
 * @typedef {{kind: Kind, value: any}} Export
 */

/** @param {any} value */
function isExpress(value) {
  return typeof value === "function" && typeof value.handle === "function" && Boolean(value.request && value.response);
}

/**
 * @param {any} value
 * @returns {Kind | undefined}
 */
function kindOf(value) {
  if (typeof value === "function") return isExpress(value) ? "express" : "handler";
  if (value instanceof http.Server) return "server";
  if (value?.server instanceof http.Server && typeof value.ready === "function") return "fastify";
  if (Array.isArray(value?.middleware) && typeof value.callback === "function") return "koa";
  return typeof value?.fetch === "function" ? "fetch" : undefined;
}

/**
 * @param {any} exported
 * @param {string} name The export to use, or nothing for the default one.
 * @param {string} lastResort An export to use if there is no default one.
 * @returns {Export | undefined}
 */
function findExport(exported, name, lastResort) {
  const choices = name
    ? [exported?.[name], exported?.default?.[name]]
    : [exported, exported?.default, exported?.default?.default, exported?.[lastResort]];
  // A function comes first, because a handler's module may also export a helper that is called `fetch`.
  let value = choices.find((choice) => typeof choice === "function");
  if (!value && !name) {
    const apps = [exported?.app, exported?.default?.app].filter((app) => kindOf(app) !== "handler");
    // For the same reason, the module as a whole comes last.
    value = [...choices.slice(1), ...apps, exported].find(kindOf);
  }
  value ??= choices.find(kindOf);
  const kind = kindOf(value);
  return kind && { kind, value };
}

/**
 * The exports that an entry point could name.
 * @param {any} exported
 */
function usableNames(exported) {
  const names = Object.keys(exported ?? {}).filter((name) => kindOf(exported[name]));
  return typeof exported === "function" ? ["default", ...names] : names;
}

module.exports = { findExport, isExpress, usableNames };
