"""Scene packages: a folder of assets, and the `scene.meta.json` that says what they are."""
