"""Decodes the Gaussians of a stage's particle fields (UsdVol's `ParticleField3DGaussianSplat`)."""

import numpy as np
from pxr import Usd, UsdGeom, UsdVol

from tickcam.errors import SceneError
from tickcam.scene.formats.builder import GaussiansBuilder
from tickcam.scene.formats.usd.stage import ComposedStage
from tickcam.scene.formats.usd.traversal import PlacedGprim, visible_gprims

# Each has a fixed cost, as a glTF's primitives have.
FIELDS_MAX = 10_000

_SH = "radiance:sphericalHarmonicsCoefficients"
_SH_DEGREE = "radiance:sphericalHarmonicsDegree"
_LINEAR_COLOR_SPACES = ("lin_rec709_scene", "lin_rec709_display", "lin_rec709")


def is_splat(prim: Usd.Prim) -> bool:
    """A `ParticleField3DGaussianSplat` has the ellipsoid kernel built in. 2DGS has the surflet's."""
    kernels = (UsdVol.ParticleFieldKernelGaussianEllipsoidAPI, UsdVol.ParticleFieldKernelGaussianSurfletAPI)
    return prim.IsA(UsdVol.ParticleField) and any(prim.HasAPI(kernel) for kernel in kernels)


def is_nurec(prim: Usd.Prim) -> bool:
    return prim.HasAttribute("omni:nurec:isNuRecVolume")


def read(stage: ComposedStage) -> GaussiansBuilder:
    gprims = visible_gprims(stage)
    placed = [(prim, T_stage_field) for prim, T_stage_field in gprims if is_splat(prim)]
    if not placed:
        raise SceneError(_describe_lack(gprims))
    if sum(len(T_stage_field) for _, T_stage_field in placed) > FIELDS_MAX:
        raise SceneError(f"it places over {FIELDS_MAX:,} particle fields, which is the limit. Merge them.")
    # USD's fallback is the centimetre, but a converter that states no unit has copied the capture's own.
    meters = stage.meters_per_unit if stage.states_unit else 1.0
    T_meters_stage = np.diag([meters, meters, meters, 1.0])
    instances = []
    for prim, T_stage_field in placed:
        field = _ParticleField(stage, prim)
        # A scale of 0 hides a prim.
        instances += [(field, T_meters_stage @ T) for T in T_stage_field if np.linalg.det(T[:3, :3])]
    builder = GaussiansBuilder(
        sum(field.count for field, _ in instances),
        max((field.rest_count for field, _ in instances), default=0),
        stage.stored_bytes,
    )
    builder.up = stage.up
    start = 0
    for field, T_meters_field in instances:
        rows = slice(start, start + field.count)
        field.read_into(builder, rows)
        if not np.array_equal(T_meters_field, np.eye(4)):
            from tickcam.scene.formats import affine  # Imported late, since SciPy is slow to load.

            affine.apply_affine(builder, rows, T_meters_field)
        start = rows.stop
    builder.warnings += stage.warnings
    if any(is_nurec(prim) for prim, _ in gprims):
        builder.warnings.append("its NuRec volumes are left out, since only Omniverse reads them.")
    return builder


def _describe_lack(gprims: list[PlacedGprim]) -> str:
    if any(is_nurec(prim) for prim, _ in gprims):
        return (
            "its Gaussians are in a NuRec volume, which only Omniverse reads. "
            "Export them as a PLY, or as a ParticleField3DGaussianSplat."
        )
    lack = "this stage has no visible ParticleField3DGaussianSplat, so no Gaussians."
    if any(not prim.IsA(UsdGeom.Points) for prim, _ in gprims):
        return f"{lack} To draw its meshes, list it in a package: ScenePackage.write(folder, visuals=[...])."
    return f"{lack} Export a trained splat."


class _ParticleField:
    """The arrays of one prim. As its schema says, a long one is cut, and a short one is ignored."""

    def __init__(self, stage: ComposedStage, prim: Usd.Prim) -> None:
        self._stage = stage
        self._prim = prim
        positions = stage.array(self._attribute("positions"), 3)
        self._positions = np.empty((0, 3)) if positions is None else positions
        self.count = len(self._positions)
        self._quats_xyzw = self._per_particle("orientations", 4)
        self._scales = self._per_particle("scales", 3)
        self._opacities = self._per_particle("opacities", None)
        degree = prim.GetAttribute(_SH_DEGREE).Get() if prim.HasAttribute(_SH_DEGREE) else 0
        if not isinstance(degree, int) or degree < 0:
            raise SceneError(f"the SH degree of {prim.GetPath()} is {degree!r}. Give 0 or more.")
        self._sh = self._per_particle(_SH, 3, (degree + 1) ** 2) if self.count else None
        self.rest_count = 0 if self._sh is None else (degree + 1) ** 2 - 1
        color_space = Usd.ColorSpaceAPI.ComputeColorSpaceName(self._attribute(_SH), None)
        self._is_linear = self._sh is not None and color_space in _LINEAR_COLOR_SPACES
        self._is_flat = not prim.HasAPI(UsdVol.ParticleFieldKernelGaussianEllipsoidAPI)

    def _attribute(self, name: str) -> Usd.Attribute:
        """Return the float attribute if it has values, else its twin of halves."""
        floats = self._prim.GetAttribute(name)
        has_floats = floats and floats.Get(self._stage.time)
        return floats if has_floats else self._prim.GetAttribute(f"{name}h")

    def _per_particle(self, name: str, width: int | None, each: int = 1) -> np.ndarray | None:
        values = self._stage.array(self._attribute(name), width)
        if values is None or not len(values):
            return None
        if len(values) < self.count * each:
            self._stage.warnings.append(
                f"{self._prim.GetPath()} has {len(values):,} {name} where it needs {self.count * each:,}, "
                "so USD's default is used in their place."
            )
            return None
        return values[: self.count * each]

    def read_into(self, builder: GaussiansBuilder, rows: slice) -> None:
        builder.set_means(rows, self._positions)
        quats_xyzw = np.array([[0, 0, 0, 1]]) if self._quats_xyzw is None else self._quats_xyzw
        builder.quats_wxyz[rows] = np.roll(quats_xyzw, 1, axis=1)
        builder.scales[rows] = 1 if self._scales is None else np.abs(self._scales)
        builder.opacities[rows] = 1 if self._opacities is None else np.clip(self._opacities, 0, 1)
        builder.sh[rows] = 0  # Mid grey.
        if self._sh is not None:
            kept = 1 + min(self.rest_count, builder.rest_count)
            builder.sh[rows, :kept] = self._sh.reshape(self.count, -1, 3)[:, :kept]
        if self._is_linear:
            builder.encode_as_srgb(rows)
        if self._is_flat:
            builder.flatten_to_discs(rows)
