"""Decoders for splat files, and for USD. A format is detected from a file's content, never its suffix."""

import lazy_loader

# On first use, so that a scene of meshes does not load the splat decoders.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
