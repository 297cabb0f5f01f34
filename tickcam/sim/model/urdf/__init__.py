"""URDF import: MuJoCo's own physics, plus the visuals and fixed links that its importer drops."""
