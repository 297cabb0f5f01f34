"""Imports pyrender and PyOpenGL for EGL. PyOpenGL picks its platform once, as it is first imported."""

import os
from typing import Any

_users_choice = os.environ.get("PYOPENGL_PLATFORM")
os.environ["PYOPENGL_PLATFORM"] = "egl"
try:
    from OpenGL import GL, platform
    from OpenGL.error import GLError
    from pyrender import Primitive  # type: ignore[import-untyped]
    from pyrender.shader_program import ShaderProgram  # type: ignore[import-untyped]
finally:
    if _users_choice is None:
        del os.environ["PYOPENGL_PLATFORM"]
    else:
        os.environ["PYOPENGL_PLATFORM"] = _users_choice

gl: Any = GL  # Its annotations leave out NumPy's arrays, which it takes.

__all__ = ["GLError", "Primitive", "ShaderProgram", "gl", "platform"]
