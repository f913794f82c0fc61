#!/bin/sh
# Logs each tick. Follow it with `fissile function logs --name heartbeat --follow`.
echo "tick of $HTTP_X_FISSION_TIMER_NAME at $HTTP_X_FISSION_TIMER_SCHEDULED: $REQUEST_METHOD $REQUEST_URI" >&2
