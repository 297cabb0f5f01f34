"""A search for a class's name finds one class."""

import ast
from collections import defaultdict
from pathlib import Path

import tickcam


def test_no_two_public_classes_share_a_name():
    package = Path(tickcam.__file__).parent
    files = defaultdict(list)
    for path in package.rglob("*.py"):
        for node in ast.parse(path.read_text()).body:
            if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
                files[node.name].append(str(path.relative_to(package)))
    assert files["Sensors"] == ["sim/sensors.py"]
    assert {name: paths for name, paths in files.items() if len(paths) > 1} == {}
