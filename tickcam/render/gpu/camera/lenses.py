"""One camera's lens in each frame of a batch: its tiles, and where its rays come from."""

import functools
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from tickcam.calib.intrinsics import Intrinsics
from tickcam.calib.lens import is_pinhole, lens_of
from tickcam.calib.lens_models import LENS_MODELS
from tickcam.calib.lens_models.perspective import Perspective
from tickcam.calib.specs import CameraSpec
from tickcam.render.camera import general_lens
from tickcam.render.camera.pinhole_tiles import (
    Tilings,
    join_tilings,
    lens_records,
    tile_regular_lenses,
    tiling_of,
)
from tickcam.render.camera.tile_fit import STRIPS, TILE
from tickcam.sync.messages import DISTORTION_MAX

# Lenses that are not regular stay set up until their images have this many pixels in all, at 12 bytes each.
_TABULATED_PIXELS_CACHED = 1 << 24
_TABULATED_LENSES_CACHED = 1 << 14
_NO_TERMS = np.empty((0, len(general_lens.TERMS)), np.float32)


class TabulatedLens(NamedTuple):
    """A lens whose every ray the host has found."""

    tilings: Tilings
    rays: np.ndarray  # (height + 1, width + 1, 3) float32; NaN outside the valid region.
    focal_px: float  # The greater axial focal length.


class FrameLenses(NamedTuple):
    """Lens 0 is the spec's. The regular lenses of `terms` follow it, and then those of `ray_tables`."""

    intrinsics: np.ndarray  # (F, 4) float64.
    is_pinhole: np.ndarray  # (F,) bool. A pinhole has tiles only with a rolling shutter.
    indices: np.ndarray  # (F,) int64: each frame's lens.
    tilings: Tilings
    focals_px: np.ndarray  # (lenses,): the greater axial focal length.
    terms: np.ndarray  # (regular lenses, TERMS) float32.
    ray_tables: list[np.ndarray]  # As `TabulatedLens.rays`.


def _tabulate(intrinsics: Intrinsics) -> TabulatedLens:
    tiling = tiling_of(intrinsics)
    rays = np.ascontiguousarray(tiling.rays[:, :, : intrinsics.width + 1].swapaxes(1, 2))
    return TabulatedLens(tiling.tilings, rays, max(lens_of(intrinsics).axial_focals()))


def _untiled(intrinsics: Intrinsics) -> TabulatedLens:
    """Return a pinhole that is never stitched."""
    row_slopes = np.empty((0, intrinsics.height, 2, 2), np.float32)
    tilings = Tilings(np.zeros((1, 2), STRIPS), np.empty(0, TILE), row_slopes)
    return TabulatedLens(tilings, np.empty((1, 1, 3), np.float32), max(intrinsics.fx, intrinsics.fy))


class CameraLenses:
    def __init__(self, spec: CameraSpec) -> None:
        lens = spec.intrinsics
        self._lens = lens
        self._model = LENS_MODELS[lens.model]
        self._tiles_pinholes = bool(spec.readout_s)
        self._is_pinhole = is_pinhole(lens)
        self._intrinsics = np.array([lens.fx, lens.fy, lens.cx, lens.cy], float)
        self._distortion = np.pad(
            np.array(lens.distortion, float), (0, DISTORTION_MAX - len(lens.distortion))
        )
        self.as_specified = _untiled(lens) if self._is_pinhole and not spec.readout_s else _tabulate(lens)
        cached = min(_TABULATED_PIXELS_CACHED // (lens.width * lens.height), _TABULATED_LENSES_CACHED)
        self._tabulated = functools.lru_cache(cached)(self._tabulate_own)

    def of_frames(
        self, count: int, own_intrinsics: np.ndarray | None = None, distortion: np.ndarray | None = None
    ) -> FrameLenses:
        """The arrays are as in `CameraRows`."""
        intrinsics = np.empty((count, 4))
        intrinsics[:] = self._intrinsics if own_intrinsics is None else own_intrinsics
        pinholes = np.full(count, self._is_pinhole)
        is_own = (intrinsics != self._intrinsics).any(axis=1)
        if distortion is not None:
            pinholes[:] = ~distortion.any(axis=1) & issubclass(self._model, Perspective)
            is_own |= (distortion != self._distortion).any(axis=1)
        lenses = FrameLenses(
            intrinsics=intrinsics,
            is_pinhole=pinholes,
            indices=np.zeros(count, np.int64),
            tilings=self.as_specified.tilings,
            focals_px=np.array([self.as_specified.focal_px]),
            terms=_NO_TERMS,
            ray_tables=[],
        )
        frames = np.flatnonzero(is_own if self._tiles_pinholes else is_own & ~pinholes)
        if not len(frames):
            return lenses
        own_distortion = (
            np.tile(self._distortion, (len(frames), 1)) if distortion is None else distortion[frames]
        )
        return self._with_own_lenses(lenses, frames, own_distortion)

    def _with_own_lenses(
        self, lenses: FrameLenses, frames: np.ndarray, distortion: np.ndarray
    ) -> FrameLenses:
        width, height = self._lens.width, self._lens.height
        intrinsics = lenses.intrinsics[frames]
        terms = general_lens.general_lenses(self._model, intrinsics, distortion)
        cosines = general_lens.widest_cosines(terms, width, height)
        is_regular = ~np.isnan(cosines)
        terms = terms[is_regular]
        focals = intrinsics[is_regular, :2] / (1 + terms[:, [general_lens.XI]].astype(float))
        pinholes = lenses.is_pinhole[frames[is_regular]]
        records = lens_records(focals, intrinsics[is_regular, 2:], cosines[is_regular], pinholes)
        regular_tilings = tile_regular_lenses(records, terms, width, height)

        keys = list(map(tuple, np.hstack([intrinsics[~is_regular], distortion[~is_regular]]).tolist()))
        numbers = {key: number for number, key in enumerate(dict.fromkeys(keys), 1 + len(terms))}
        tabulated = list(map(self._tabulated, numbers))
        indices = np.zeros_like(lenses.indices)
        indices[frames[is_regular]] = 1 + np.arange(len(terms))
        indices[frames[~is_regular]] = [numbers[key] for key in keys]
        return lenses._replace(
            indices=indices,
            tilings=join_tilings([lenses.tilings, regular_tilings, *(each.tilings for each in tabulated)]),
            focals_px=np.hstack(
                [lenses.focals_px, focals.max(axis=1), [each.focal_px for each in tabulated]]
            ),
            terms=terms,
            ray_tables=[each.rays for each in tabulated],
        )

    def _tabulate_own(self, values: tuple[float, ...]) -> TabulatedLens:
        """The values are fx, fy, cx, cy and the padded distortion."""
        fx, fy, cx, cy, *padded = values
        count = len(self._model.coefficient_names)
        distortion = tuple(padded if any(padded[count:]) else padded[:count])
        return _tabulate(replace(self._lens, fx=fx, fy=fy, cx=cx, cy=cy, distortion=distortion))
