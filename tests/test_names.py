"""The whole source, for what no single package can hold."""

import ast
import re
from collections import Counter

from helpers.commandline import ROOT

from nodeproof.suite.registry import all_checks

SOURCE = ROOT / "src" / "nodeproof"


def trees(*packages):
    for package in packages:
        for path in (SOURCE / package).rglob("*.py"):
            yield path.relative_to(SOURCE), ast.parse(path.read_text())


def test_a_class_name_has_one_meaning():
    """Each check has its own `Settings`."""
    names = Counter(node.name for _, tree in trees(".") for node in tree.body if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == ["Settings"]


def test_no_judge_reader_or_report_knows_a_check_by_name():
    name = re.compile("|".join(map(re.escape, all_checks())))
    found = [
        (str(path), node.value)
        for path, tree in trees("judge", "ingest", "report", "records")
        for node in ast.walk(tree)
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and name.fullmatch(node.value)
        if "migrations" not in path.parts
    ]
    assert found == []
