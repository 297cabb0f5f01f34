"""Reflections and ambient occlusion on a GPU, planned by the same code as on the CPU."""
