#!/bin/sh
body=$(cat)
echo "greeting $body" >&2
echo "Hello, $body!"
