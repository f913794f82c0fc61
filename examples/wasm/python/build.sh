#!/bin/sh
# Builds the component with componentize-py: build.sh [OUTPUT]
# WIT is a folder that defines the world wasi:http/proxy 0.2; by default, the runtime's own.
set -eu
here=$(dirname "$0")
if [ -z "${WIT:-}" ]; then
    WIT=$(cargo metadata --locked --format-version 1 --manifest-path "$here/../../../wasm/Cargo.toml" |
        grep -o '[^"]*/wasmtime-wasi-http-[0-9.]*/Cargo.toml' | sed 's/Cargo.toml$/wit/')
fi
exec componentize-py --quiet -d "$WIT" -w wasi:http/proxy componentize -p "$here" app -o "${1:-echo.wasm}"
