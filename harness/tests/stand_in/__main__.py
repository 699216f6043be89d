"""Lets the folder itself be run: `python3 harness/tests/stand_in MODEL`."""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parent.parent)
    from stand_in import main

    main()
