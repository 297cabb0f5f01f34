"""Converts a model's geoms, materials and lights, and a scene's splats, into a `World` with assets."""
