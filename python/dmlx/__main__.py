"""`python -m dmlx`, the same as the `dmlx` command."""

import sys

from ._cli import main

sys.exit(main())
