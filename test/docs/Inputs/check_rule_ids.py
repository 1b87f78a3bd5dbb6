"""Usage: check_rule_ids.py ROOT  The rule ids in the sources are those of the table."""

import re
import sys
from pathlib import Path

ID = r'"([a-z]+(?:-[a-z]+)*)"'
EMITTERS = r"error|errorFor|makeError|warn|warning|addFault|addFor|blame|describeRepair|in\.stop"
# An id follows the name of an emitting function, a severity, or the kind of a log's line.
USES = (
    rf'\b(?:{EMITTERS})\((?:\s*[^\s",;]+,)*\s*{ID},',
    rf'(?:Severity::\w+|severity|Diagnostic\(\s*"(?:error|warning|remark)"),\s*{ID},',
    rf'\{{[A-Z]\w+,\s*{ID},\s*"',
    rf"\.rule ==? {ID}",
    rf"(?:kUnsupported = |faults\.push_back\(\s*\{{){ID}",
    rf'(?:errorFor|say)\([^;"]*\? "[a-z-]+" : {ID}',
    rf'errorFor\([^;"]*\? {ID}',
    rf'\b(?:say\([^;"]*|declared\(|kRule = ){ID}',
    r'\b(?:add|refuse)\(\s*"([a-z]+(?:-[a-z]+)+)",',
)

root = Path(sys.argv[1])
sources = "".join(
    path.read_text()
    for folder in ("lib", "tools", "python")
    for path in (root / folder).rglob("*")
    if path.suffix in (".cpp", ".h", ".py")
)
listed = set(re.findall(r'^RULE\("(.*)"', (root / "lib/Diagnostics/Rules.def").read_text(), re.M))
emitted = {rule for use in USES for rule in re.findall(use, sources)}
faults = [f"{rule} is not in Rules.def" for rule in sorted(emitted - listed)]
faults += [f"nothing is seen to emit {rule}" for rule in sorted(listed - emitted)]
sys.exit("\n".join(faults) or 0)
