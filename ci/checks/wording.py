"""Compares the log reader's wording tables with the source of vLLM releases.

    ci/checks/wording 0.36.0                 compares it with the release before it
    ci/checks/wording 0.33.0 0.34.0 ../vllm  compares each with the one before; a folder is a checkout

It lists the rows that matched the earlier release and no longer match, and the new warnings that may
be printed with no header. It exits 1 if no row at all finds an essential line.
The source is downloaded from PyPI, or PIP_INDEX_URL, and is never run.
"""

import argparse
import html
import os
import re
import shutil
import sys
import tarfile
import tempfile
import urllib.parse
import urllib.request
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

WORDING = Path(__file__).resolve().parents[2] / "harness/log/src/wording"
# The other tables are mostly about the words of torch, CUDA and Python.
TABLES = {"STATEMENTS", "SETTINGS", "EVENTS", "ROLES", "NOISE", "UNLABELLED_WARNINGS"}
# Each pattern finds the meanings of the rows of which one must match.
ESSENTIAL = {
    "the version": r"^Version$",
    "the context length": r"^ConfiguredLength$",
    "the attention backend": r"\(ATTENTION\)|^AttentionLayers$",
    "the linear kernel": r"\(LINEAR\)",
    "the MoE backend": r"\(MOE\b",
    "the KV capacity": r"KV_CACHE_TOKENS",
    "the server's start": r"^ServerStart$",
}
# vLLM pads the rows of its table of backends, so the check looks for the table's title.
BACKEND_ROW = re.compile(r" +(?:attention|linear|moe) +\|")
BACKEND_TITLE = "Backends selected for "

ROW = re.compile(r' *row\((.+?), r(#?)"(.*?)"\2, (?:r#"(.*)"#|"(.*)")\),$')
STRING = r"""(?:"(?!"")[^"\\\n]*(?:\\.[^"\\\n]*)*"|'(?!'')(?:[^'\\\n]|\\.)*')"""
MORE_STRINGS = rf"(?:\s*(?:#.*\s*)?f?{STRING})*"
# Comments, docstrings and DEBUG messages are matched only to be passed over.
TOKEN = re.compile(
    r"(?=[#.\"'])(?:#.*|\"\"\"(?s:.*?)\"\"\"|'''(?s:.*?)'''"
    rf"|\.debug(?:_once)?\(\s*f?{STRING}{MORE_STRINGS}|(?P<message>{STRING}{MORE_STRINGS}))"
)
RUST_STRING = re.compile(r'"((?:[^"\\]|\\.)*)"', re.DOTALL)
WARNING = re.compile(rf"\.warning(?:_once)?\(\s*f?({STRING}{MORE_STRINGS})")
# These files log before vLLM has set up its logging, so the reader knows their warnings only by a row.
EARLY_FILE = re.compile(r"vllm/(?:utils/import_utils\.py|platforms/)")
SOURCE_FILE = re.compile(r"vllm/.*\.py|rust/(?!.*tests?[/.]).*\.rs")
PLACEHOLDER = re.compile(r"%[\d.#-]*[sdfr]|\{[^{}]*\}")
FIELD = re.compile(r"^    (\w+): ", re.MULTILINE)


@dataclass(frozen=True)
class Row:
    place: str
    table: str
    meaning: str
    pattern: str
    example: str


class Release:
    """The messages that a release can log above DEBUG, and the names of its settings."""

    def __init__(self, files: Iterator[tuple[str, str]]) -> None:
        messages: set[str] = set()
        self.settings: set[str] = set()
        self.early_warnings: set[str] = set()
        for name, source in files:
            if name.endswith(".rs"):
                messages.update(messages_in_rust(source))
                continue
            if EARLY_FILE.search(name):
                self.early_warnings.update(map(joined, WARNING.findall(source)))
            # Files that neither log nor raise, such as kernels, are most of the source.
            if "logger" in source or "Error" in source or "Using " in source:
                messages.update(messages_in(source))
            if "vllm/config" in name:
                self.settings.update(FIELD.findall(source))
        if not messages:
            sys.exit("no Python files of vLLM were found")
        self.templates = [PLACEHOLDER.split(message) for message in messages]
        # One of these two values suits most placeholders: a word, a count or a version.
        lines = [value.join(parts) for value in ("1", "1.0") for parts in self.templates]
        self.filled = "\n" + "\n".join(lines)

    def matches(self, row: Row) -> bool:
        if row.table == "SETTINGS":
            names = re.findall(r"(\w+)['\"]?[=:]", row.example)
            return names[0] in self.settings or f"{names[0]}=" in self.filled
        if BACKEND_ROW.match(row.example):
            return BACKEND_TITLE in self.filled
        # An exception's class is not part of its message in the source.
        pattern = row.pattern.replace(r"^\w+: ", "^").replace("^", "\n", 1)
        if re.search(pattern, self.filled, re.MULTILINE):
            return True
        return any(can_print(parts, row.example) for parts in self.templates)


def joined(literals: str) -> str:
    return "".join(text[1:-1] for text in re.findall(STRING, literals))


def messages_in_rust(source: str) -> Iterator[str]:
    for text in RUST_STRING.findall(source.replace("'\"'", "")):
        if " " in text:
            yield re.sub(r"\\\n\s*", "", text)


def messages_in(source: str) -> Iterator[str]:
    for token in TOKEN.finditer(source):
        if token["message"] and " " in token["message"]:
            message = joined(token["message"])
            yield message
            # A placeholder at the start may be a tag that is usually empty.
            if message.startswith("%s"):
                yield message[2:]


def can_print(parts: list[str], example: str) -> bool:
    """Returns true if a message with these fixed parts can begin with `example`."""
    if not parts[0] or not (example.startswith(parts[0]) or parts[0].startswith(example)):
        return False
    rest, fixed = example, 0
    for part in parts:
        if part in rest:
            rest = rest[rest.index(part) + len(part) :]
            fixed += len(part)
            continue
        # The example may stop anywhere in the message.
        overlap = max(size for size in range(len(part)) if rest.endswith(part[:size]))
        if overlap < 4 and rest:
            return False
        fixed += overlap
        break
    # A message that is mostly placeholders can print anything.
    return fixed >= max(14, len(example) // 5)


def read_rows() -> list[Row]:
    rows = []
    for path in sorted(WORDING.glob("*.rs")):
        table = ""
        for number, line in enumerate(path.read_text().splitlines(), start=1):
            if found := re.match(r"pub static (\w+):", line):
                table = found[1]
            if table not in TABLES or not line.startswith("    row("):
                continue
            row = ROW.match(line)
            if not row:
                sys.exit(f"{path}:{number}: cannot read this row")
            example = (row[4] or row[5]).split(" => ")[0]
            rows.append(Row(f"{path.name}:{number}", table, row[1], row[3], example))
    return rows


def published() -> dict[str, str]:
    """Maps each release to its source archive, or to a wheel if it has none."""
    index = os.environ.get("PIP_INDEX_URL", "https://pypi.org/simple").rstrip("/") + "/vllm/"
    with urllib.request.urlopen(index, timeout=60) as page:
        links = re.findall(r'href="([^"#]+)', page.read().decode())
    urls: dict[str, str] = {}
    for link in sorted(links, key=lambda link: link.endswith(".tar.gz")):
        if found := re.search(r"vllm-([\w.]+?)(?:\.tar\.gz|-.*\.whl)$", link):
            urls[found[1]] = urllib.parse.urljoin(index, html.unescape(link))
    return urls


def source_files(release: str) -> Iterator[tuple[str, str]]:
    if Path(release).is_dir():
        for path in [*Path(release, "vllm").rglob("*.py"), *Path(release, "rust").rglob("*.rs")]:
            yield path.as_posix(), path.read_text(errors="replace")
        return
    url = published().get(release)
    if not url:
        sys.exit(f"{release} is neither a folder nor a release of vLLM")
    with urllib.request.urlopen(url, timeout=300) as download, tempfile.TemporaryFile() as file:
        shutil.copyfileobj(download, file)
        file.seek(0)
        if url.endswith(".whl"):
            with zipfile.ZipFile(file) as wheel:
                for name in wheel.namelist():
                    if SOURCE_FILE.fullmatch(name):
                        yield name, wheel.read(name).decode(errors="replace")
            return
        with tarfile.open(fileobj=file, mode="r|gz") as archive:
            for member in archive:
                is_wanted = SOURCE_FILE.fullmatch(member.name.partition("/")[2]) and member.isfile()
                if is_wanted and (source := archive.extractfile(member)):
                    yield member.name, source.read().decode(errors="replace")


def numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)]


def release_before(release: str) -> str:
    """Returns the last release of the minor version before, or the newest for a folder."""
    earlier = list(published())
    if not Path(release).is_dir():
        earlier = [version for version in earlier if numbers(version)[:2] < numbers(release)[:2]]
    if not earlier:
        sys.exit(f"{release} is neither a folder nor a release of vLLM that has a predecessor")
    return max(earlier, key=numbers)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("releases", nargs="+", metavar="VERSION")
    parser.add_argument("--all", action="store_true", help="list every row that does not match")
    options = parser.parse_args()
    rows = read_rows()

    earlier: Release | None = None
    if len(options.releases) == 1 and not options.all:
        earlier = Release(source_files(release_before(options.releases[0])))
    before = set(filter(earlier.matches, rows)) if earlier else set()
    status = 0
    for release in options.releases:
        source = Release(source_files(release))
        found = set(filter(source.matches, rows))
        print(f"{release}: {len(found)} of {len(rows)} rows match", flush=True)
        for row in rows:
            if row not in found and (options.all or row in before):
                label = "no longer matches" if row in before else "does not match"
                print(f"  {label}: {row.place}: {row.example[:90]}")
        for warning in sorted(source.early_warnings - (earlier or source).early_warnings):
            print(f"  new warning, which may have no header: {warning[:90]}")
        for what, meaning in ESSENTIAL.items():
            if not any(re.search(meaning, row.meaning) for row in found):
                print(f"  MISSING: no row finds {what}")
                status = 1
        earlier, before = source, found
    return status


if __name__ == "__main__":
    try:
        sys.exit(main())
    except OSError as error:
        sys.exit(f"cannot read the release: {error}")
