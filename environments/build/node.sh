#!/bin/sh
# Copies SRC_PKG to DEPLOY_PKG, installs the dependencies of its package.json there, and compiles it if need be.
#
#   build [--script NAME]    runs that script of package.json afterwards
set -eu

script=
if [ "${1:-}" = --script ]; then
    script=${2:?--script needs the name of a script in package.json}
fi

cp -RP "$SRC_PKG" "$DEPLOY_PKG"
if [ ! -f "$DEPLOY_PKG/package.json" ]; then
    exit
fi
cd "$DEPLOY_PKG"

# As a variable, the token is saved neither in the package nor in the user's own .npmrc.
set --
if [ -n "${NPM_TOKEN:-}" ] && [ -n "${NPM_REGISTRY:-}" ]; then
    registry=${NPM_REGISTRY#*://}
    set -- "npm_config_//${registry%/}/:_authToken=$NPM_TOKEN"
fi
env "$@" npm install --no-audit --no-fund --no-update-notifier

# A `build` script may well be for something else, such as making an image. So it is run unasked only for a
# project that can't run without it.
needs_compiling() {
    node --input-type=commonjs --eval '
        const { main, scripts } = require("./package.json");
        const { existsSync } = require("node:fs");
        const lacksMain = typeof main === "string" && !existsSync(main) && !existsSync(main + ".js");
        // A new package.json has this name whether or not there is such a file.
        const isCompiled = existsSync("tsconfig.json") || (lacksMain && main !== "index.js");
        process.exit(scripts?.build && isCompiled ? 0 : 1);
    '
}
if [ -z "$script" ] && needs_compiling; then
    script=build
fi
if [ -n "$script" ]; then
    npm run --no-update-notifier "$script"
fi
