"""Back ends that draw geoms."""
