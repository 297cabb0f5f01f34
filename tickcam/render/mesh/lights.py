"""How MuJoCo adds up its lights, for every mesh back end and for the shadows drawn over them.

An opaque geom is lit in passes: one for its emission and all lights that cast no shadow, and one for each
light that does. Each pass is clamped to 1 and multiplied by the texture, and the passes are added. So the
light on a texture may exceed 1. Glass is lit in a single pass.
"""

from tickcam.scene.world import Light


def has_own_pass(light: Light) -> bool:
    return light.casts_shadow and light.kind in ("directional", "spot")
