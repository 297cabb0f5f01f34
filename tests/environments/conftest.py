"""These tests need packages that start only on MuJoCo 3, so they run in an environment of their own."""

import os

# MuJoCo reads it at import, and Gymnasium at the first picture.
os.environ["MUJOCO_GL"] = "egl"
