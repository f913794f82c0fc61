#!/bin/sh
# Copies SRC_PKG to DEPLOY_PKG, and installs the dependencies of its package.json there.
set -eu

cp -RP "$SRC_PKG" "$DEPLOY_PKG"
if [ -f "$DEPLOY_PKG/package.json" ]; then
    cd "$DEPLOY_PKG"
    npm install --no-audit --no-fund --no-update-notifier
fi
