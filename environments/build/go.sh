#!/bin/sh
# Compiles SRC_PKG, a lone file or a folder, into DEPLOY_PKG.
#
#   build                       makes a plugin of `package main`, for the Go environment
#   build --server [PACKAGE]    makes a folder of the source's files and the executable `server`
#   build --download            makes a folder with the modules of go.mod, which a later source may hold
set -eu

downloads=.go-downloads

fail() {
    echo "build: $1" >&2
    exit 1
}

# Prints the package to compile: the one that is given, or else the folder's own, or else its only program.
main_package() {
    case $1 in
        '') if [ "$(go list -e -f '{{.Name}}' .)" = main ]; then pattern=.; else pattern=./...; fi ;;
        ./*) pattern=$1 ;;
        *) if [ -d "$1" ]; then pattern=./$1; else pattern=$1; fi ;;
    esac
    programs=$(go list -f '{{if eq .Name "main"}}{{.ImportPath}}{{end}}' "$pattern") || exit
    # Import paths have no spaces.
    # shellcheck disable=SC2086
    set -- $programs
    [ $# -gt 0 ] || fail "there is no \`package main\` in $pattern"
    [ $# -eq 1 ] || fail "say which program to build, with \`build --server PACKAGE\`: $*"
    echo "$1"
}

compile_server() {
    # Without cgo the executable is static, so it runs on any image.
    export CGO_ENABLED=0
    program=$(main_package "$package")
    mkdir -p "$DEPLOY_PKG"
    cp -RP . "$DEPLOY_PKG"
    # The server environment looks in both of these places.
    executable=$DEPLOY_PKG/server
    if [ -d "$executable" ]; then
        executable=$executable/server
    fi
    # Go refuses to overwrite a file that it didn't make.
    rm -f "$executable"
    go build -ldflags='-s -w' -o "$executable" "$program"
}

compile() {
    if [ "$product" = server ]; then
        compile_server
    else
        go build -buildmode=plugin -o "$DEPLOY_PKG" .
    fi
}

# The folder of downloads has the layout of a module proxy, as has that part of the module cache.
download() {
    cd "$SRC_PKG"
    work=$(mktemp -d)
    trap 'rm -rf "$work"' EXIT
    # A new cache gets only this module's needs. The usual cache is asked first.
    proxies=file://$(go env GOMODCACHE)/cache/download,$(go env GOPROXY)
    GOPROXY=$proxies GOMODCACHE=$work go mod download -modcacherw
    mkdir -p "$DEPLOY_PKG" "$work/cache/download"
    cp -R "$work/cache/download" "$DEPLOY_PKG/$downloads"
}

if [ "${1-}" = --download ]; then
    download
    exit
fi

product=plugin
if [ "${1-}" = --server ]; then
    [ $# -le 2 ] || fail "--server takes one package"
    product=server
    package=${2-}
fi

if [ -d "$SRC_PKG" ]; then
    cd "$SRC_PKG"
else
    work=$(mktemp -d)
    trap 'rm -rf "$work"' EXIT
    cp "$SRC_PKG" "$work/function.go"
    cd "$work"
fi

if [ -d "$downloads" ]; then
    # Private modules come from there too. If this fails, the compiler downloads what is missing.
    GOPROXY=file://$PWD/$downloads GONOPROXY=none go mod download || true
    rm -rf "$downloads"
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
        export GO111MODULE=off GOPATH="$work"
        compile
        exit
    fi
    go mod tidy
fi

# `-mod=mod` fills in a go.sum that is missing or incomplete, as those of older projects are.
mode=mod
if [ -f vendor/modules.txt ]; then
    mode=vendor
fi
export GOFLAGS="${GOFLAGS-} -mod=$mode"
compile
