"""`python -m tdtui` is the `tdtui` command."""

import sys

from tdtui.cli.main import main

sys.exit(main())
