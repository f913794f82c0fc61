// Module hooks for a package that imports the runtime's modules without declaring them, that has ES
// modules in TypeScript, or that has them in `.js` files on a Node.js too old to notice.
//
// Node.js remembers that the package's modules failed, so this second try adds a query to their
// URLs: `?package=<length of the package folder's URL>`.
import { readFileSync } from "node:fs";
import { fileURLToPath } from "node:url";
import typescript from "./typescript.js";

const MARK = /\?package=(\d+)$/;
const MODULE_SYNTAX = /^\s*(import\s*[\w{*"']|export\b)/m;

/** @type {import("node:module").ResolveHook} */
export async function resolve(specifier, context, next) {
  const parent = context.parentURL ?? "";
  const mark = MARK.exec(parent);
  if (!mark) return next(specifier, context);
  try {
    const resolved = await next(typescript.resolveImport(specifier, fileURLToPath(parent)), context);
    const inside = resolved.url.startsWith(parent.slice(0, Number(mark[1])));
    return inside && !resolved.url.includes("?") ? { ...resolved, url: resolved.url + mark[0] } : resolved;
  } catch (error) {
    if (specifier === "fissile") return next(new URL("public/fissile.js", import.meta.url).href, context);
    if (!/^[\w@]/.test(specifier)) throw error;
    try {
      return await next(specifier, { ...context, parentURL: import.meta.url });
    } catch {
      throw error;
    }
  }
}

/** @type {import("node:module").LoadHook} */
export function load(url, context, next) {
  if (MARK.test(url) && typescript.isTypeScript(fileURLToPath(url))) return loadTypeScript(fileURLToPath(url));
  const own = MARK.test(url) && url.includes(".js?") && !url.includes("/node_modules/");
  if (own && MODULE_SYNTAX.test(readFileSync(new URL(url), "utf8"))) {
    return next(url, { ...context, format: "module" });
  }
  return next(url, context);
}

/**
 * @param {string} file
 * @returns {import("node:module").LoadFnOutput}
 */
function loadTypeScript(file) {
  const source = readFileSync(file, "utf8");
  const isModule = !file.endsWith(".cts") && (typescript.isDeclaredModule(file) || MODULE_SYNTAX.test(source));
  // With no source, Node.js leaves the file to `require`.
  if (!isModule) return { format: "commonjs", shortCircuit: true };
  return { format: "module", source: typescript.transpile(source, file, "module"), shortCircuit: true };
}
