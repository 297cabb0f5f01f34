"""From a bare capture to a scene package. docs/scene-build.md describes how."""
