"""A live view, or a saved one, in Rerun."""

from tickcam.extras import requires_extra

with requires_extra("view", "The viewer"):
    import rerun  # noqa: F401
