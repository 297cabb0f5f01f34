"""The scene of `tickcam demo`: a procedural splat room, and a small robot that drives through it."""
