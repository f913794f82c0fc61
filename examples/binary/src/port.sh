#!/bin/sh
# Prints the port of the route's {service}, which the route limits to letters.
cat "$(dirname "$0")/ports/$HTTP_X_FISSION_PARAMS_SERVICE" 2>/dev/null || echo unknown
