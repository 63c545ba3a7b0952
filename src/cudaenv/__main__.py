import os
import sys

# `python -m` puts the working folder first, where a project's json.py would hide the real module.
if sys.path[0] == os.getcwd():
    del sys.path[0]

from cudaenv.cli.main import main

raise SystemExit(main())
