"""Rendering: the camera pipeline, lighting, ray casting, and the mesh and splat back ends."""
