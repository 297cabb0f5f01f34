"""What `tickcam demo` shows: a generated splat room, and a small robot that drives through it."""
