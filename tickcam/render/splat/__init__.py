"""Back ends that draw Gaussian splats."""
