#!/bin/sh
# Copies SRC_PKG to DEPLOY_PKG, with the modules of its requirements.txt beside the code.
set -eu

cp -RP "$SRC_PKG" "$DEPLOY_PKG"
if [ -f "$DEPLOY_PKG/requirements.txt" ]; then
    cd "$DEPLOY_PKG"
    pip3 install --no-input --disable-pip-version-check --progress-bar off --requirement requirements.txt --target .
fi
