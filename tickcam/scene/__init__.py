"""What the world looks like: geometry, materials, lights and splat files."""
