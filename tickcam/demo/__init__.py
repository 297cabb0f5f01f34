"""The scenes of `tickcam demo`: a procedural splat room and flat, and a robot that drives through them."""
