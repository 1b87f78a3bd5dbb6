"""The package's modules import one another in one direction, even inside functions."""

import ast
import graphlib


def find_imports(file, package):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.ImportFrom) and (node.level or node.module.startswith("shardopt")):
            start = file.parents[node.level - 1] if node.level else package.parent
            base = start.joinpath(*(node.module or "").split("."))
            for name in node.names:
                places = [base / name.name, base]
                files = [f for at in places for f in (at.with_suffix(".py"), at / "__init__.py")]
                # The native module has only a stub, and imports nothing.
                if name.name != "_native":
                    yield next(f for f in files if f.exists())


def test_no_import_cycle(root):
    package = root / "python" / "shardopt"
    graph = {file: set(find_imports(file, package)) - {file} for file in package.rglob("*.py")}
    assert package / "_steps.py" in graph[package / "jax" / "_check.py"]
    graphlib.TopologicalSorter(graph).prepare()
