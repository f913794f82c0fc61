#!/bin/sh
# Compiles SRC_PKG, a lone file or a `package main` folder, into the plugin DEPLOY_PKG.
set -eu

if [ -d "$SRC_PKG" ]; then
    cd "$SRC_PKG"
else
    work=$(mktemp -d)
    trap 'rm -rf "$work"' EXIT
    cp "$SRC_PKG" "$work/function.go"
    cd "$work"
fi

if [ ! -f go.mod ]; then
    # A process can't load two plugins of one module path, so each source gets its own.
    go mod init "function$(cat ./*.go | cksum | tr -d ' ')"
    if [ -d vendor ] && [ ! -f vendor/modules.txt ]; then
        # A vendor folder from before modules is understood only inside a GOPATH.
        work=$(mktemp -d)
        trap 'rm -rf "$work"' EXIT
        module=$(go list -m -mod=mod)
        mkdir "$work/src"
        cp -RP . "$work/src/$module"
        cd "$work/src/$module"
        GO111MODULE=off GOPATH=$work go build -buildmode=plugin -o "$DEPLOY_PKG" .
        exit
    fi
    go mod tidy
fi

# `-mod=mod` fills in a go.sum that is missing or incomplete, as those of older projects are.
mode=mod
if [ -f vendor/modules.txt ]; then
    mode=vendor
fi
go build -buildmode=plugin -mod="$mode" -o "$DEPLOY_PKG" .
