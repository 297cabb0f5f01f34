"""Cameras for Gymnasium environments. docs/gym.md describes them."""

from tickcam.extras import requires_extra

with requires_extra("gym", "tickcam.gym"):
    from tickcam.gym.cameras import Cameras

__all__ = ["Cameras"]
