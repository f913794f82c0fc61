// Module hooks for a package that imports the runtime's modules without declaring them, that has ES
// modules in TypeScript, or that has them in `.js` files on a Node.js too old to notice. They also set
// `import.meta.main`.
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
    // JSON imports nothing, and Node.js would show the query in its errors.
    const needsMark = inside && !resolved.url.includes("?") && !resolved.url.endsWith(".json");
    return needsMark ? { ...resolved, url: resolved.url + mark[0] } : resolved;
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
export async function load(url, context, next) {
  if (!MARK.test(url)) return next(url, context);
  const file = fileURLToPath(url);
  const isOwnScript = file.endsWith(".js") && !file.includes("/node_modules/");
  const format = isOwnScript && MODULE_SYNTAX.test(readFileSync(file, "utf8")) ? "module" : context.format;
  const loaded = typescript.isTypeScript(file) ? loadTypeScript(file) : await next(url, { ...context, format });
  if (loaded.format !== "module") return loaded;
  const plainUrl = url.replace(MARK, "");
  // Stack traces then name the file without the query.
  return { ...loaded, source: `${withImportMeta(String(loaded.source), plainUrl)}\n//# sourceURL=${plainUrl}` };
}

/**
 * Makes a module begin by setting `import.meta` as `node <process.argv[1]>` would. Its lines keep their numbers.
 * @param {string} source
 * @param {string} url Without the query.
 */
function withImportMeta(source, url) {
  if (!/\bimport\.meta\.(url|main)\b/.test(source)) return source;
  const isMain = `globalThis.process.argv[1] === ${JSON.stringify(fileURLToPath(url))}`;
  // `#!` is allowed only at the very start.
  const rest = source.replace(/^\uFEFF?#!/, "//");
  return `import.meta.url = ${JSON.stringify(url)}; import.meta.main = ${isMain}; ${rest}`;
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
