"""`python -m lightconv`, which like the command imports nothing from the working folder."""

import os
import sys
from contextlib import suppress

# Python puts that folder first on the path, and it may be a downloaded model's. If lightconv
# itself lies there, as after `pip install --target`, then so may its dependencies.
with suppress(OSError):
    installation = os.path.dirname(os.path.dirname(__file__))
    if sys.path[0] == os.getcwd() and not os.path.samefile(installation, os.curdir):
        del sys.path[0]

from lightconv.cli import main

raise SystemExit(main())
