"""MuJoCo models: loading MJCF and URDF, adding scene packages and obstacles, and looking up their parts."""
