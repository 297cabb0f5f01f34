"""Shadows and ambient light from splats, for any back end. docs/lighting.md describes them."""
