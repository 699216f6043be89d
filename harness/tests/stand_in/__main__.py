"""Lets the folder itself be run: `python3 harness/tests/stand_in MODEL`."""

import gc
import os
import sys

if __name__ == "__main__":
    sys.path[0] = os.path.dirname(os.path.dirname(os.path.realpath(__file__)))
    # The tests start it a thousand times, so it collects none of its modules.
    gc.disable()
    from stand_in import main

    gc.freeze()
    gc.enable()
    main()
