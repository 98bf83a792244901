"""`python -m tensorn`."""

import sys

from tensorn._cli import main

if __name__ == "__main__":
    sys.exit(main())
