#!/bin/sh
# Logs each event. The object comes as indented JSON, whose first name at this depth is its own.
name=$(sed -n 's/^    "name": "\([^"]*\)".*/\1/p' | head -n 1)
echo "$HTTP_X_KUBERNETES_EVENT_TYPE $HTTP_X_KUBERNETES_OBJECT_TYPE $name" >&2
