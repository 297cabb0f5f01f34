"""tickcam back ends in plain NumPy. Install this package, then pass `mesh="plain"` or `splat="plain"`."""
