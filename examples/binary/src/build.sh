#!/bin/sh
# Makes one file of each row in services.txt, and puts the function beside them.
set -eu

mkdir -p "$DEPLOY_PKG/ports"
while read -r service port; do
    echo "$port" >"$DEPLOY_PKG/ports/$service"
done <services.txt
cp port.sh "$DEPLOY_PKG"
echo "Indexed $(wc -l <services.txt) services"
