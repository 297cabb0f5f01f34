"""Decoders for splat files. A format is detected from a file's content, never from its suffix."""

from tickcam.scene.formats.load import load_splats

__all__ = ["load_splats"]
