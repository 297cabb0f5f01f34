"""Levels of detail for splats and meshes. They are built once for each asset, above the back ends."""
