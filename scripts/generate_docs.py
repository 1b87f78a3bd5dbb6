"""Writes the reference pages: the rules from their table, and the dialect and passes from ODS."""

import argparse
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
NOTICE = "<!-- Written by `make docs` from {}. Do not edit. -->\n\n"
RULES_INTRODUCTION = """\
# Rules

Every diagnostic ends in a rule id, which stays the same from release to release.
`shard-opt --explain=ID` prints the text below, and `--list-rules` a line for each.
"""


def write_rules(build: Path) -> str:
    def ask(option: str) -> list[str]:
        return subprocess.check_output([build / "bin/shard-opt", option], text=True).splitlines()

    text = NOTICE.format("lib/Diagnostics/Rules.def") + RULES_INTRODUCTION
    for line in ask("--explain=" + ",".join(line.split()[0] for line in ask("--list-rules"))):
        rule, _, explanation = line.partition(": ")
        example = next((ROOT / "test/rules").glob(f"{rule}.*"), None)
        if not example:
            sys.exit(f"{rule} has no example in test/rules/")
        text += f"\n## {rule}\n\n{explanation} [Example](../test/rules/{example.name})\n"
    return text


def shorten_entry(entry: str) -> str:
    """An op, attribute or pass, with a line or two for each of mlir-tblgen's tables."""
    text, *tables = re.split(r"^#### ", entry, flags=re.M)
    if "```mlir" in text:
        text = re.sub(r"^Syntax:\n+```\n.*?^```\n", "", text, flags=re.M | re.S)
    text = re.sub(r"^_(.*)_$", r"\1.", text, count=1, flags=re.M)
    for table in tables:
        if table.startswith("Options"):
            for name, meaning in re.findall(r"^-(\S+) *: (.*)", table, re.M):
                text += f"- Option `{name}`: {meaning}\n"
        elif table.startswith("Attributes"):
            names = re.findall(r"<code>(\w+)</code>", table)
            text += "Attributes: " + ", ".join(f"`{name}`" for name in names) + ".\n"
    if any("statically shaped" in table for table in tables):
        text += "Shapes must be static.\n"
    return text + "\n"


def read_generated(build: Path, name: str) -> str:
    """mlir-tblgen's page, without its notice and what only C++ code needs."""
    text = (build / "include/shardopt" / name).read_text()
    text = re.sub(r"^(<!--|Traits:|Interfaces:|Effects:).*\n", "", text, flags=re.M)
    text = re.sub(r" \(::shardopt::\w+\)", "", text)
    text = "".join(map(shorten_entry, re.split(r"^(?=### )", text, flags=re.M)))
    return "\n" + re.sub(r"\n{3,}", "\n\n", text).strip() + "\n"


def write_pages(build: Path) -> dict[str, str]:
    return {
        "rules.md": write_rules(build),
        "dialect.md": NOTICE.format("include/shardopt/Dialect/")
        + "# The shard dialect\n\n[Annotations](annotations.md) explains how these are used.\n\n"
        + "## Attributes\n"
        + read_generated(build, "Dialect/ShardAttrs.md")
        + "\n## Operations\n"
        + read_generated(build, "Dialect/ShardOps.md"),
        "passes.md": NOTICE.format("include/shardopt/Passes.td")
        + "# Passes\n\nEach [step](shard-opt.md#steps) is also a pass, for exact ordering and "
        + "for plugins.\n"
        + read_generated(build, "Passes.md"),
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="a finished build folder")
    parser.add_argument("--check", action="store_true", help="only say which pages are stale")
    options = parser.parse_args()
    stale = False
    for name, text in write_pages(options.build).items():
        page, text = ROOT / "docs" / name, text.rstrip("\n") + "\n"
        if not options.check:
            page.write_text(text)
        elif not page.exists() or page.read_text() != text:
            print(f"docs/{name} is stale; run `make docs`")
            stale = True
    return stale


if __name__ == "__main__":
    sys.exit(main())
