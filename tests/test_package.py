"""The package's shape: its layers, and its manual."""

import ast
import inspect
import re
from pathlib import Path

import pytest

import bayes_decisions as bd

PACKAGE = Path(bd.__file__).parent
LAYERS = {"errors": 0, "stats": 1, "compute": 1, "inputs": 1, "losses": 2, "decision": 3, "inference": 4, "analysis": 5}
LAYERS |= {"files": 6, "plots": 6, "report": 6, "cli": 7, "__init__": 8}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module:
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def test_imports_run_down_the_layers():
    for path in PACKAGE.rglob("*.py"):
        layer = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for top, *rest in imports(path):
            assert top not in ("pymc", "pytensor") or layer == "inference", path
            if top == "bayes_decisions" and rest and rest[0] in LAYERS:
                assert LAYERS[rest[0]] <= LAYERS[layer], f"{path} imports {rest[0]}"


def test_a_rename_in_pymc_cannot_go_unnoticed():
    """Nothing private is imported from it, and no class is recognised by its name."""
    for path in (PACKAGE / "inference").rglob("*.py"):
        for top, *rest in imports(path):
            assert top not in ("pymc", "pytensor") or not any(part.startswith("_") for part in rest), path
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Compare):
                assert not re.search(r"__name__|op\.name\b", ast.unparse(node)), f"{path}:{node.lineno}"


def test_the_engine_is_imported_only_through_its_interface():
    engine = PACKAGE / "inference" / "engine"
    inside = {path.stem for path in engine.glob("*.py")}
    for path in set(PACKAGE.rglob("*.py")) - set(engine.glob("*.py")):
        for parts in imports(path):
            assert parts[1:3] != ["inference", "engine"] or inside.isdisjoint(parts[3:4]), path


@pytest.mark.parametrize("name", bd.__all__)
def test_a_public_name_has_a_docstring_and_a_current_reference_entry(name):
    public = getattr(bd, name)
    assert public.__doc__
    page = (Path(__file__).parents[1] / "docs" / "reference.md").read_text(encoding="utf-8")
    (entry,) = re.findall(rf"^\| `{name}(\(.*?\))?` \|", page, re.MULTILINE)
    if entry or inspect.isfunction(public):
        assert re.findall(r"(?:\(|, )([a-z_]\w*)", entry) == list(inspect.signature(public).parameters)
