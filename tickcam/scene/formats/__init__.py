"""Decoders for splat files. A format is recognised by its content, never by its suffix."""

from tickcam.scene.formats.load import load_splats

__all__ = ["load_splats"]
