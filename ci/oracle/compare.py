"""Scores pairs of texts with warmcheck and with jiwer, and fails if under 98% of them agree.

warmcheck runs as a user runs it, against a server that hears in any clip the request's `prompt`.
"""

import importlib
import importlib.util
import json
import math
import re
import subprocess
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from pairs import pairs

CLIP = Path(__file__).resolve().parents[2] / "audio-samples" / "austen-0880.wav"
LEAST_AGREEMENT = 0.98


class Echo(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.reply({"data": [{"id": "echo"}]})

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        prompt = re.findall(rb'name="prompt"\r\n\r\n(.*?)\r\n--', body)[0]
        self.reply({"text": prompt.decode()})

    def reply(self, body: Any) -> None:
        self.send_response_only(200)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


def warmcheck_rates(binary: str, texts: list[tuple[str, str]]) -> list[float]:
    server = ThreadingHTTPServer(("127.0.0.1", 0), Echo)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    case = f'model = "echo"\n[engine]\nurl = "http://127.0.0.1:{server.server_port}"\n'
    for number, (reference, heard) in enumerate(texts):
        keys = {"name": str(number), "audio": str(CLIP), "text": reference, "prompt": heard}
        lines = [f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in keys.items()]
        case += "\n".join(["[[transcribe]]", 'language = "en"', *lines, ""])
    with tempfile.TemporaryDirectory() as folder:
        suite, out = Path(folder, "cases"), Path(folder, "out")
        suite.mkdir()
        (suite / "pairs.toml").write_text(case, encoding="utf-8")
        command = [binary, "run", "--suite", str(suite), "--out", str(out)]
        run = subprocess.run(command, capture_output=True, text=True, check=False)
        if run.returncode > 1:
            sys.exit(run.stdout + run.stderr)
        report = json.loads((out / "report.json").read_text(encoding="utf-8"))
    return [check["wer"] for check in report["cases"][0]["checks"]]


def whisper_normaliser() -> Any:
    """Imported past the package's own __init__.py, which wants torch."""
    package = importlib.util.find_spec("whisper")
    if package is None or package.origin is None:
        sys.exit("openai-whisper is not installed; run ci/oracle/run")
    sys.path.append(str(Path(package.origin).parent))
    return importlib.import_module("normalizers").EnglishTextNormalizer()


def main(binary: str) -> int:
    normalise, jiwer = whisper_normaliser(), importlib.import_module("jiwer")

    def differences(title: str, texts: list[tuple[str, str]]) -> list[str]:
        theirs = [jiwer.wer(normalise(reference), normalise(heard)) for reference, heard in texts]
        ours = warmcheck_rates(binary, texts)
        rows = zip(texts, ours, theirs, strict=True)
        found = [f"{pair}: {a:.3f}, jiwer {b:.3f}" for pair, a, b in rows if not math.isclose(a, b)]
        print(f"{title}: {len(texts) - len(found)} of {len(texts)} agree")
        return found

    varied = pairs(count=300, seed=1)
    found = differences("varied pairs", varied)
    for difference in found:
        print(" ", difference)
    differences(
        "Whisper's British spellings", list(normalise.standardize_spellings.mapping.items())
    )
    return int(len(found) > (1 - LEAST_AGREEMENT) * len(varied))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
