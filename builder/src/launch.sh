#!/bin/sh
# Runs its arguments as the build command of SRC_PKG, and checks that they made DEPLOY_PKG.
set -eu
exec 2>&1

# In a pod the source arrives later, and belongs to the fetcher's user.
if [ ! -e "$SRC_PKG" ]; then
    until [ -e "$SRC_PKG-sent" ]; do sleep 0.1 2>/dev/null || sleep 1; done
    cp -RP "$SRC_PKG-sent" "$SRC_PKG"
fi

# Succeeds if a word of the command is a path in the folder $1.
names_path_in() {
    folder=$1
    shift
    for word in "$@"; do
        case $word in /* | . | *..*) continue ;; esac
        if [ -e "$folder/$word" ]; then return 0; fi
    done
    return 1
}

# Succeeds if the folder $1 has a file by which a stock builder knows what to do.
has_build_file() {
    for file in "$1"/requirements.txt "$1"/pyproject.toml "$1"/package.json "$1"/go.mod "$1"/*.go \
        "$1"/pom.xml "$1"/Gemfile "$1"/composer.json "$1"/Cargo.toml; do
        if [ -f "$file" ]; then return 0; fi
    done
    return 1
}

remove_wrapper() {
    mv "$SRC_PKG" "$SRC_PKG-outer"
    mv "$SRC_PKG-outer/$only" "$SRC_PKG"
}

# A zip from Finder or GitHub holds everything in one wrapping folder. The build runs inside that
# if what it needs is found only there.
entries=0
for entry in "$SRC_PKG"/* "$SRC_PKG"/.[!.]*; do
    if [ -e "$entry" ]; then
        entries=$((entries + 1))
        only=${entry##*/}
    fi
done
restore_wrapper=false
if [ "$entries" = 1 ] && [ -d "$SRC_PKG/$only" ] && ! names_path_in "$SRC_PKG" "$@"; then
    if [ "${1##*/}" = build ] && has_build_file "$SRC_PKG/$only"; then
        remove_wrapper
        restore_wrapper=true
    elif names_path_in "$SRC_PKG/$only" "$@" && [ "$1" != build ]; then
        remove_wrapper
    fi
fi
cd "$SRC_PKG" 2>/dev/null || cd "${SRC_PKG%/*}"

# A script from Windows may have a byte-order mark and carriage returns, and has no executable bit.
mark=$(printf '\357\273\277')
return=$(printf '\r')
for word in "$@"; do
    case $word in /* | *..*) continue ;; esac
    if [ ! -f "./$word" ] || [ -L "./$word" ]; then continue; fi
    IFS= read -r first <"./$word" || true
    case $first in "$mark#!"* | '#!'*"$return")
        LC_ALL=C sed "1s/^$mark//; s/$return\$//" "./$word" >"$SRC_PKG-script"
        cat "$SRC_PKG-script" >"./$word"
        ;;
    esac
    if [ "$word" = "$1" ]; then chmod +x "./$word"; fi
done

# On Fission's images /bin/sh is BusyBox's. A script that needs more than dash has is run by bash.
needs_bash() {
    [ -f "$1" ] || return 1
    if /bin/sh -c '[[ a ]]' 2>/dev/null || ! command -v bash >/dev/null; then return 1; fi
    sed '/^[[:space:]]*#/d' "$1" | grep -Eq \
        -e '\[\[ |\[ .* == |echo -n?e|pipefail|&>| <\(|[= ][$]'"'" \
        -e '[$][{]?RANDOM|[$][{][[:alnum:]_]+(/|:[0-9 $])|^[[:space:]]*(source|function) '
}
case $1 in
sh | /bin/sh)
    if needs_bash "${2:-}"; then shift && set -- bash --posix "$@"; fi
    ;;
/* | *..*) ;;
*/*)
    # A script's own options, as in `#!/bin/sh -e`, still apply.
    first=$(head -n 1 "$1" 2>/dev/null | tr -d '\000') || true
    case $first in
    '#!/bin/sh -'* | '#! /bin/sh -'*) if needs_bash "$1"; then set -- bash --posix "${first##* }" "$@"; fi ;;
    '#!/bin/sh' | '#! /bin/sh' | '#!/usr/bin/env sh') if needs_bash "$1"; then set -- bash --posix "$@"; fi ;;
    '#!/bin/ash') if [ ! -x /bin/ash ]; then set -- bash --posix "$@"; fi ;;
    esac
    ;;
esac

"$@"

if [ -L "$DEPLOY_PKG" ] || [ ! -e "$DEPLOY_PKG" ]; then
    echo "The build command must make DEPLOY_PKG, as a file or a folder, and did not."
    exit 1
fi
# A function's entry point may name the folder. If it doesn't, the folder goes when the function loads.
if $restore_wrapper && [ -d "$DEPLOY_PKG" ]; then
    mv "$DEPLOY_PKG" "$SRC_PKG-outer/$only"
    mv "$SRC_PKG-outer" "$DEPLOY_PKG"
fi
# Another user packs it.
chmod -R a+rX "$DEPLOY_PKG" 2>/dev/null || true
