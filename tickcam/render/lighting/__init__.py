"""What makes geoms and splats belong together, for any back end: shadows, and ambient light."""
