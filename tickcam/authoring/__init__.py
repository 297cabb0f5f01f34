"""Scene authoring: aligning a splat with a model, and building a scene package from a capture."""
