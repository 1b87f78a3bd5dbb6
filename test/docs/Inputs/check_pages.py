"""Usage: check_pages.py ROOT  Checks the manual's links, and that tests run its examples."""

import re
import sys
from pathlib import Path

root = Path(sys.argv[1])
pages = [root / "README.md", root / "CONTRIBUTING.md", *sorted(root.glob("docs/*.md"))]
tests = "".join(
    path.read_text() for path in (*root.glob("test/docs/*.test"), *root.glob("test/python/*.py"))
)


def read_prose(page):
    return re.sub(r"^```.*?^```$", "", page.read_text(), flags=re.M | re.S)


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", read_prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def find_faults(page):
    name = page.relative_to(root).as_posix()
    for link in re.findall(r"\]\(([^):]+)\)", re.sub(r"`[^`\n]*`", "", read_prose(page))):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        if not target.exists() or (anchor and anchor not in list_anchors(target)):
            yield f"{name}: the link to {link} leads nowhere"
    if re.search(r"^(```console|<!-- file:)", page.read_text(), re.M) and name not in tests:
        yield f"{name}: no test runs its examples; add it to test/docs/examples.test"
    if page != pages[0] and f"({name})" not in pages[0].read_text():
        yield f"{name}: the README does not list it"


sys.exit("\n".join(fault for page in pages for fault in find_faults(page)) or 0)
