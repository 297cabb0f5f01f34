"""The pose source of a live MuJoCo simulation: sensor mounts, state history and IMUs."""
