"""The interface of mesh and splat back ends, which draw batches of pinhole views."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from msgspec.structs import replace

from tickcam.scene.arrays import Arrays, pack
from tickcam.scene.assets import Assets, OverlayAssets
from tickcam.scene.world import Light, World

NOTHING = -1  # The object id of a pixel or ray that hit nothing.
NO_AMBIENT = np.array([[0] * 4] * 3 + [[1] * 4], np.float32)  # See `View.ambient`: this changes nothing.
# Geoms are coincident where one is at most this many times as deep as the other, which covers rounding in
# float32. The last of them in the world gives its colour and its object, and the nearest gives the depth.
DEPTH_TIE: Any = np.float32(1 + 4e-6)


@dataclass(frozen=True, kw_only=True, eq=False)
class Overrides:
    """One environment's values, in place of the loaded world's. Its views all share one such object."""

    geom_rgba: np.ndarray | None = None  # (geoms, 4) float64, in place of each geom's material's.
    # As many as the world has. Only `pos`, `direction`, `ambient`, `diffuse` and `specular` may differ.
    lights: tuple[Light, ...] | None = None
    splat_tints: np.ndarray | None = None  # (splats, 3) float64.
    # The present shape of each deforming mesh, by its index in `World.geoms`. Flexes and skins keep their
    # topology. A tendon's may change, and a mesh may be empty.
    meshes: Mapping[int, Arrays] = field(default_factory=dict)


def apply_overrides(world: World, assets: Assets, overrides: Overrides) -> tuple[World, Assets]:
    """Return a world that has the overrides built in, and its assets. This defines what overrides mean."""
    geoms = list(world.geoms)
    if overrides.geom_rgba is not None:
        colors = zip(geoms, overrides.geom_rgba.tolist(), strict=True)
        materials = [replace(world.materials[geom.material], rgba=tuple(rgba)) for geom, rgba in colors]
        geoms = [replace(geom, material=len(world.materials) + index) for index, geom in enumerate(geoms)]
        world = replace(world, materials=(*world.materials, *materials))
    if overrides.lights is not None:
        world = replace(world, lights=overrides.lights)
    if overrides.splat_tints is not None:
        tints = zip(world.splats, overrides.splat_tints.tolist(), strict=True)
        world = replace(world, splats=tuple(replace(splat, tint=tuple(tint)) for splat, tint in tints))
    meshes = {}
    for index, mesh in overrides.meshes.items():
        name = f"mesh of geom {index}"
        meshes[name] = pack(mesh)
        geoms[index] = replace(geoms[index], mesh=name)
    return replace(world, geoms=tuple(geoms)), OverlayAssets(assets, meshes)


@dataclass(frozen=True, kw_only=True)
class Reflection:
    """What a metal geom reflects of the splats.

    The geom is lit as ever, but with its colour times `1 - weight` for all but its emission. To that is added
    `weight` times the map along the reflected ray, times Schlick's Fresnel term for the textured colour.
    """

    # (side, side, 3) float32 RGB, already blurred: an octahedral map in the world's axes. Scale a direction
    # so that |x| + |y| + |z| = 1. Then (u, v) is (x, y), or with z < 0 is (1 - |y|, 1 - |x|) with the signs
    # of x and y. Columns run along u and rows along v, and the outermost texels lie on -1 and 1.
    environment: np.ndarray
    weight: float  # Above 0 and below 1.


@dataclass(frozen=True, kw_only=True)
class View:
    """A rectangle of a pinhole image at one instant. A pixel's value never depends on the rectangle."""

    fx: float
    fy: float
    cx: float  # In pixels of the whole image, whose centres lie on integers.
    cy: float
    width: int  # Of the whole image.
    height: int
    rect: tuple[int, int, int, int]  # (left, top, columns, rows): the pixels to draw.
    clip_m: float  # Geoms are cut at this depth, and Gaussians with nearer centres are left out.
    T_world_camera: np.ndarray  # (4, 4) float64, the optical frame.
    T_world_entities: np.ndarray  # (entities, 4, 4) float64.
    headlight_world: np.ndarray  # (3,) where the headlight shines: the same for all views of one camera.
    color: bool = True  # False: only depth and objects are read.
    # False: a mesh may be drawn from a level of detail, whose surface lies a fraction of a pixel off.
    exact_depth: bool = True
    # Flat indices of pixels that the lens warp never samples. Back ends may skip them.
    unread: np.ndarray | None = None
    # (geoms, 4, 4) float32: the light that splats shed on each of the world's geoms. Rows 0 to 2 add ambient
    # red, green and blue, as a product with (normal in the camera's frame, 1). Row 3 has factors for the
    # headlight's diffuse and specular red, green and blue, and for the ambient term of every light.
    ambient: np.ndarray | None = None
    # By index in `World.geoms`. Given only to a back end that sets `supports_reflections`.
    reflections: Mapping[int, Reflection] = field(default_factory=dict)
    overrides: Overrides | None = None  # Given only to a back end that sets `supports_overrides`.


@dataclass(frozen=True, kw_only=True)
class Layer:
    """The pixels of a view's rectangle, in C-contiguous arrays that the caller owns."""

    rgb: np.ndarray  # (rows, columns, 3) uint8.
    depth: np.ndarray  # (rows, columns) float32 along optical z; +inf where there is nothing.
    objects: np.ndarray  # (rows, columns) int32; NOTHING where there is nothing.


@dataclass(frozen=True, kw_only=True)
class Glass:
    """All transparent surfaces in front of the opaque ones: their blended colour, and the nearest depth."""

    layer: Layer  # The colour is not premultiplied. The depth is +inf where there is no glass.
    alpha: np.ndarray  # (rows, columns) float32; 0 where there is no glass.


@dataclass(frozen=True, kw_only=True)
class Edges:
    """Antialiasing coverage: the pixels that are partly covered by the surface at a neighbouring pixel.

    The compositor mixes them with those neighbours after drawing splats, so a silhouette blends with the
    splats behind it. A back end that multisamples averages into `rgb` only the samples of the centre's own
    object, and counts each other sample towards a neighbour that shows its object.
    """

    pixels: np.ndarray  # (N,) int32, row * columns + column within the rectangle; each at most once.
    shares: np.ndarray  # (N, 4) uint8: 256ths from the left, right, above and below; 256 at most in all.
    # What covers part of a pixel and shows at no neighbour's centre, such as a thin leg. Both or neither.
    fragments: np.ndarray | None = None  # (N, 4) uint8: red, green, blue, and a share, part of the same 256.
    fragment_depths: np.ndarray | None = None  # (N,) float32. A nearer splat hides the fragment.


@dataclass(frozen=True, kw_only=True)
class MeshImage:
    opaque: Layer  # Over the skybox, or black. Depth and objects are those at the pixels' centres.
    glass: Glass | None = None
    # None leaves the colours as they are. The compositor asks for a pixel more on each side than it keeps, so
    # the edges of a rectangle's outermost pixels may depend on the rectangle.
    edges: Edges | None = None
    is_empty: bool = False  # True promises that no pixel shows a geom, which saves the compositor a pass.


class MeshScene(Protocol):
    def draw(self, views: Sequence[View]) -> list[MeshImage]: ...


class SplatScene(Protocol):
    def draw(self, views: Sequence[View], behind: Sequence[Layer]) -> list[Layer]:
        """Blend the splats over `behind`, whose depth hides them pixel by pixel. It may be drawn into.

        Where the transmittance in front of it falls to one half or less, depth and object become theirs.
        """


class MeshBackend(Protocol):
    """A back end of either role may also have these attributes.

    `batch` (1): how many captures are worth drawing at once.
    `supports_overrides` (False): its scenes honour `View.overrides`, with the bytes that loading the result
    of `apply_overrides` would give. Without it, a world is loaded for each environment that has overrides.
    `supports_reflections` (False), for meshes: its scenes draw `View.reflections`.
    """

    version: str  # Changes whenever the bytes that it draws may.
    hardware: str  # The instruction set or the GPU's model.

    def load(self, world: World, assets: Assets) -> MeshScene: ...


class SplatBackend(Protocol):
    """It may also have `supports_pixel_filter` (False): it draws with the filter of `splat/pixel_filter.py`.

    Without it, the conformance suite also accepts gsplat's fixed dilation, which swells small pictures.
    """

    version: str
    hardware: str

    def load(self, world: World, assets: Assets) -> SplatScene: ...
