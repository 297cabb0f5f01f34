"""Recognises and parses a URDF file's XML."""

import re
from pathlib import Path
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from tickcam.calib import parsing
from tickcam.errors import InputError

# MuJoCo and ROS allow `--` in a comment and text before the XML declaration; expat allows neither.
_COMMENT_OR_DECLARATION = re.compile(r"<!--.*?(?:-->|\Z)|<\?.*?(?:\?>|\Z)", re.DOTALL)
_HARMLESS_XACRO = ("xacro:property", "xacro:arg")


def read_robot(path: Path) -> Element | None:
    """Return the `<robot>` element of a URDF file, or None if the file is something else."""
    text = parsing.decode(path.read_bytes())
    text = _COMMENT_OR_DECLARATION.sub(lambda match: "\n" * match[0].count("\n"), text).rstrip("\0")
    first = re.search(r"<(\w+)", text)
    if first is None or first[1].lower() != "robot":
        return None
    try:
        robot = _parse(text)
    except expat.ExpatError as error:
        raise InputError(f"{path}: it is cut off or is not well-formed XML ({error}).") from None
    macro = _first_macro(robot)
    if macro:
        raise InputError(
            f"{path}: it is a xacro file that has not been expanded (it has {macro}). "
            f"Run `xacro {path.name} -o robot.urdf`, and load that."
        )
    return robot


def _parse(text: str) -> Element:
    """Parse without namespaces, since Gazebo's tags often have undeclared prefixes.

    Each element is padded onto its original line, so that MuJoCo's errors cite the user's line numbers.
    """
    builder = TreeBuilder()
    parser = expat.ParserCreate()
    line = 0

    def start(tag: str, attributes: dict[str, str]) -> None:
        nonlocal line
        if line:
            builder.data("\n" * (parser.CurrentLineNumber - line))
        builder.start(tag, attributes)
        line = parser.CurrentLineNumber if line else 1

    parser.StartElementHandler = start
    parser.EndElementHandler = builder.end
    parser.Parse(text, True)
    return builder.close()


def _first_macro(robot: Element) -> str | None:
    for element in robot.iter():
        if element.tag.startswith("xacro:") and element.tag not in _HARMLESS_XACRO:
            return f"<{element.tag}>"
    for element in (*robot.iterfind("link"), *robot.iterfind("joint")):
        for value in (value for each in element.iter() for value in each.attrib.values()):
            if "${" in value or "$(" in value:
                return repr(value)
    return None
