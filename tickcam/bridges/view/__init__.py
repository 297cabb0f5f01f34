"""A live view, or a saved one, in Rerun."""

from tickcam.bridges.extras import needs

with needs("view", "The viewer"):
    import rerun  # noqa: F401
