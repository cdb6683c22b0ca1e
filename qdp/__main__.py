"""`python -m qdp`."""

import sys

from qdp.cli import main

if __name__ == "__main__":
    sys.exit(main())
