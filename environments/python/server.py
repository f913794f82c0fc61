"""Fissile's Python runtime. Run it with `python3 -u server.py`."""

import sys

from fissile_runtime.main import main

if __name__ == "__main__":
    # A function may have a module named `server` too.
    del sys.path[0]
    main()
