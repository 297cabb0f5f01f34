"""How MuJoCo laid a 2D texture before 3.12, when its primitives had no texture coordinates."""

from tickcam.render.mesh import appearance
from tickcam.scene.world import Geom, Material


def texture_mapping(geom: Geom, material: Material, has_uvs: bool) -> appearance.TextureMapping:
    """As `looks.texture_mapping`, but a material with `texgen` is projected along z on every shape."""
    kind, (u, v, _), _ = mapping = appearance.texture_mapping(geom, material, has_uvs)
    if not material.texgen or kind in (appearance.UNTEXTURED, appearance.CUBE):
        return mapping
    if kind == appearance.STORED:
        return kind, (1, 1, 0), (0, 0)
    if kind == appearance.WRAPPED:
        half_x = geom.size[0]
        half_y = geom.size[1] if geom.shape in ("box", "ellipsoid") else half_x
        u = u / 2 / half_x if half_x > 0 else 0
        v = -v / 2 / half_y if half_y > 0 else 0
    return appearance.PROJECTED, (u, v, 0), (0.5, 0.5)
