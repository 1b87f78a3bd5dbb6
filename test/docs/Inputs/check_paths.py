"""Usage: check_paths.py ROOT PAGE...  Every path of the repository that a page names exists.

A path is a word in backticks or in a code block that has a slash or ends like a source file. It
starts at ROOT. One with a placeholder in capitals, such as test/rules/ID.mlir, must match a file.
"""

import re
import sys
from pathlib import Path

PATH = re.compile(r"[\w.-]+/[\w./-]*|\w+\.(?:cpp|h|def|td|txt|py|mk|cmake|md)")


def list_paths(text):
    for block, span in re.findall(r"^```\w*\n(.*?)^```$|`([^`\n]+)`", text, re.M | re.S):
        for word in (block or span).split():
            if PATH.fullmatch(word) and not word.startswith(("build/", "../")):
                yield word


def exists(path):
    pattern = re.sub(r"\b(?:NAME|ID)\b", "*", path)
    return any(root.glob(pattern.rstrip("/")))


root, *pages = map(Path, sys.argv[1:])
faults = []
for page in pages:
    paths = list(list_paths((root / page).read_text()))
    assert paths, f"{page} names no path"
    faults += [f"{page}: {path} does not exist" for path in paths if not exists(path)]
sys.exit("\n".join(faults) or 0)
