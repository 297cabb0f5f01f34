"""Cameras for Gymnasium environments. docs/gym.md describes them."""

from tickcam.bridges.extras import needs

with needs("gym", "tickcam.gym"):
    from tickcam.gym.cameras import Cameras

__all__ = ["Cameras"]
