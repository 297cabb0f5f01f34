"""`tickcam scene build`: turns a raw capture into a scene package. See docs/scene-build.md."""
