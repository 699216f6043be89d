"""Runs a server and notes when it starts, is ready, is told to stop and is last alive.

python observer.py FILE PROGRAM [ARGUMENT]...
"""

from __future__ import annotations

import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time


def main() -> None:
    file, *command = sys.argv[1:]
    notes: dict[str, object] = {"path": os.environ["PATH"], "start": time.time()}
    server = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    # The signal goes to the whole group, so the server has it too.
    signal.signal(signal.SIGTERM, lambda *_: notes.setdefault("stop", time.time()))

    def relay() -> None:
        assert server.stdout
        for line in server.stdout:
            if b"Application startup complete" in line:
                notes.setdefault("ready", time.time())
            os.write(1, line)

    threading.Thread(target=relay, daemon=True).start()
    while "stop" not in notes and server.poll() is None:
        time.sleep(0.01)
    # Written again and again, since a server that is slow to exit is killed with its observer.
    is_alive = True
    while is_alive:
        is_alive = server.poll() is None
        with open(f"{file}.new", "w") as staged:
            json.dump(notes | {"end": time.time()}, staged)
        shutil.move(staged.name, file)
        time.sleep(0.005 if is_alive else 0)
    sys.exit(server.returncode)


if __name__ == "__main__":
    main()
