"""The tables that kernels read. A row reaches a kernel as a pointer, and costs no reference counting."""

from typing import Any

import numpy as np

from tickcam.render.mesh.appearance import MESH

Record = Any  # For annotations: a row of one of these tables.

# Row 0 of the geoms is the backdrop: the skybox, or black. It has a shape of its own.
BACKDROP = 0
SKY = MESH + 1

TEXTURE = np.dtype(
    [("texels", "i8"), ("width", "i4"), ("height", "i4"), ("faces", "i4"), ("last_level", "i4")], align=True
)

# The arrays of a `PackedMesh`, by address. `uvs` may be 0. The last two are 0 for all but a height field.
PACKED_MESH = np.dtype(
    [
        *((name, "i8") for name in ("bounds", "corners", "normals", "uvs", "links", "clusters")),
        *((name, "i8") for name in ("grid_columns", "grid_points")),
    ]
)

MATERIAL = np.dtype(
    [
        ("rgba", "f4", 4),
        ("emission", "f4"),
        ("specular", "f4"),
        ("specular_exponent", "f4"),
        ("texture", TEXTURE),
    ],
    align=True,
)

GEOM = np.dtype(
    [
        ("shape", "i4"),
        ("entity", "i4"),
        ("T_entity_geom", "f8", (4, 4)),
        ("centre", "f8", 3),  # Of the box around the geom, in its own frame.
        ("half_extents", "f8", 3),
        ("size", "f4", 3),  # Half-lengths along x, y and z; a capsule's z leaves out its caps.
        ("mesh", PACKED_MESH),
        ("material", MATERIAL),
        ("mapping", "i4"),
        ("texture_scale", "f8", 3),
        ("texture_offset", "f8", 2),
        ("haze_m", "f4"),  # 0 for all but the plane that fades into the skybox.
        ("haze_share", "f4"),
        ("haze_rgb", "f4", 3),
    ],
    align=True,
)

# A geom as one view sees it.
PLACEMENT = np.dtype(
    [
        ("right", "f4", 3),  # The camera's axes in the geom's frame: the rows of R_camera_geom.
        ("down", "f4", 3),
        ("forward", "f4", 3),
        ("origin", "f4", 3),  # Of the geom, in the camera's frame.
        ("eye", "f4", 3),  # In the geom's frame.
        ("eye_uv", "f4", 2),  # Projected texture coordinates of the eye, less whole repeats.
        ("region", "i4", 4),  # The pixels that it may cover.
        ("alpha", "f4"),
        ("ambient", "f4", 16),  # As in `View`.
        ("rank", "f8"),  # -inf if opaque; glass is drawn in ascending order.
    ],
    align=True,
)

HEAD, DIRECTIONAL, SPOT, POINT = range(4)
LIGHT = np.dtype(
    [
        ("kind", "i4"),
        ("entity", "i4"),
        ("pos_entity", "f8", 3),
        ("direction_entity", "f8", 3),
        ("ambient", "f4", 3),
        ("diffuse", "f4", 3),
        ("specular", "f4", 3),
        ("attenuation", "f4", 3),
        ("cutoff_cosine", "f4"),
        ("exponent", "f4"),
        ("has_own_pass", "i4"),
        ("pos", "f4", 3),  # These two are in a camera's frame; each view has its own copy of the table.
        ("direction", "f4", 3),
    ],
    align=True,
)

# By address: the arrays of a `Layer`; the alpha of `Glass`, or else each pixel's geom and part.
CANVAS = np.dtype([(name, "i8") for name in ("rgb", "depth", "objects", "alpha", "geoms", "parts")])

CAMERA = np.dtype(
    [
        *((name, "f8") for name in ("fx", "fy", "cx", "cy", "clip_m")),
        *((name, "i8") for name in ("left", "top", "columns", "rows", "color")),
        ("opaque_count", "i8"),  # Of the geoms in view.
        ("glass_count", "i8"),
        ("opaque", CANVAS),
        ("glass", CANVAS),
        ("shares", "i8"),  # The address of four bytes a pixel, as in `Edges`.
    ]
)
