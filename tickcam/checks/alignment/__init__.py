"""The alignment check: whether collision geoms lie where the splat shows surfaces. See docs/alignment.md."""
