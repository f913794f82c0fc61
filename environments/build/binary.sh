#!/bin/sh
# Copies SRC_PKG to DEPLOY_PKG. A package that needs compiling brings its own build command.
set -eu

cp -RP "$SRC_PKG" "$DEPLOY_PKG"
