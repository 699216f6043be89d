"""Prints, as one line of JSON, what this Python has installed. The arguments are files to quote."""

import json
import shutil
import sys
from pathlib import Path

folders = [Path(entry) for entry in sys.path if Path(entry).is_dir()]
contents = {
    "python": sys.executable,
    "has_uv": shutil.which("uv") is not None,
    "names": [entry.name for folder in folders for entry in folder.glob("*.dist-info")],
    "sources": {
        name: (folder / name).read_text(encoding="utf-8")
        for folder in reversed(folders)
        for name in sys.argv[1:]
        if (folder / name).is_file()
    },
}
print(json.dumps(contents))
