"""Plans the pinhole views of a batch of captures, and turns the drawn pixels into their frames."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from tickcam.calib.lens import is_pinhole
from tickcam.calib.specs import CameraSpec
from tickcam.render.camera.pipeline import mesh_clip_m, mount_of
from tickcam.render.gpu.camera.frames import FrameArguments, Frames
from tickcam.render.gpu.camera.noise import NoisePlan
from tickcam.render.gpu.camera.pinhole import copy_pinholes
from tickcam.render.gpu.camera_rows import CameraRows
from tickcam.render.gpu.device import Device, Staging
from tickcam.render.gpu.layers import GpuLayer
from tickcam.render.splat.inputs import SPLAT_CLIP_M
from tickcam.render.view_batch import EnvironmentBatch, ViewBatch


class _Capture:
    def __init__(self, rows, T_world_entities, first_pixel, staging):
        spec = self.spec = rows.spec
        lens = spec.intrinsics
        if spec.readout_s or not is_pinhole(lens) or (rows.distortion is not None and rows.distortion.any()):
            raise NotImplementedError("Lenses and rolling shutters are not drawn on a GPU yet.")
        count = len(rows)
        instants = np.arange(rows.first_environment, rows.first_environment + count)
        mounts = (
            mount_of(spec.pos, spec.quat_wxyz) if rows.T_entity_sensors is None else rows.T_entity_sensors
        )
        T_world_cameras = T_world_entities[instants, spec.entity] @ mounts
        intrinsics = np.empty((count, 4))
        intrinsics[:] = (lens.fx, lens.fy, lens.cx, lens.cy) if rows.intrinsics is None else rows.intrinsics
        self.fields = {
            "intrinsics": intrinsics,
            "sizes": np.full((count, 2), (lens.width, lens.height)),
            "rects": np.full((count, 4), (0, 0, lens.width, lens.height)),
            "clip_m": np.full(count, mesh_clip_m(spec), float),
            "splat_clip_m": np.full(count, max(mesh_clip_m(spec), min(spec.near_m, SPLAT_CLIP_M)), float),
            "T_world_cameras": T_world_cameras,
            "headlights_world": T_world_cameras[:, :3, 2].copy(),
            "color": np.full(count, "rgb" in spec.outputs),
            "exact_depth": np.full(count, spec.outputs != ("rgb",)),
            "instants": instants,
        }
        self.pixels = count * lens.width * lens.height
        self.arguments = (
            first_pixel,
            staging.add(np.arange(count, dtype=np.int32)),
            staging.add(intrinsics.astype(np.float32)),
            lens.width,
            lens.height,
            float(spec.near_m),
            float(spec.far_m),
        )
        self.noise = NoisePlan(rows, staging) if NoisePlan.is_needed(rows) else None


@dataclasses.dataclass(frozen=True)
class GpuCameraPlan:
    views: ViewBatch
    _device: Device
    _arguments: FrameArguments
    _captures: list[_Capture]

    def finish(self, layer: GpuLayer, outputs: Sequence[Frames]) -> None:
        """Fill each capture's tensors from the drawn pixels of `views`."""
        for capture, frames in zip(self._captures, outputs, strict=True):
            clean = capture.noise.clean_frames(frames) if capture.noise else frames
            self._device.launch(
                copy_pinholes, capture.pixels, layer, *capture.arguments, *self._arguments.of(clean)
            )
            if capture.noise:
                capture.noise.apply(clean, frames)


class GpuCameras:
    def __init__(self, device: Device, specs: Sequence[CameraSpec]) -> None:
        self._device = device
        self._arguments = FrameArguments(device)

    def pixels_per_row(self, spec: CameraSpec) -> int:
        """Estimate the pixels that are drawn for one frame."""
        return spec.intrinsics.width * spec.intrinsics.height

    def plan(
        self,
        rows: Sequence[CameraRows],
        T_world_entities: np.ndarray,
        environments: EnvironmentBatch,
        staging: Staging,
    ) -> GpuCameraPlan:
        captures: list[_Capture] = []
        for each in rows:
            captures.append(_Capture(each, T_world_entities, sum(c.pixels for c in captures), staging))
        fields = {name: np.concatenate([c.fields[name] for c in captures]) for name in captures[0].fields}
        views = ViewBatch(
            **fields,
            T_world_entities=T_world_entities,
            instant_environments=np.arange(len(T_world_entities)),
            environments=environments,
        )
        return GpuCameraPlan(views, self._device, self._arguments, captures)
