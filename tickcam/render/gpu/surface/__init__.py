"""The splats' surfaces on a GPU: queries on their meshes, and cameras' depth, labels and occlusion."""
