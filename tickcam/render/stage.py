"""A manifest, loaded and ready to render any frame of it."""

import logging.handlers
from typing import Any

import numpy as np

from tickcam.calib.specs import CameraSpec, LidarSpec
from tickcam.errors import ProtocolError
from tickcam.render.backend import NOTHING, MeshBackend, SplatBackend
from tickcam.render.camera import CameraPipeline
from tickcam.render.composite import Painter
from tickcam.render.lidar import LidarPipeline
from tickcam.render.noise import degrade
from tickcam.render.registry import open_backend
from tickcam.scene.arrays import Arrays
from tickcam.scene.assets import Assets
from tickcam.scene.world import Geom, PlacedSplat, assets_of
from tickcam.sync.messages import Capture, Renderer, WorldManifest, WorldStateFrame, motion_of
from tickcam.version import __version__

NOTICE_LENGTH_MAX = 1000


class Backends:
    """The mesh and splat back ends of one worker."""

    def __init__(self, mesh: str = "auto", splat: str = "auto") -> None:
        self.mesh: MeshBackend
        self.splat: SplatBackend
        log, warnings = logging.getLogger("tickcam"), logging.handlers.BufferingHandler(capacity=100)
        warnings.setLevel(logging.WARNING)
        log.addHandler(warnings)
        try:
            mesh, self.mesh = open_backend("mesh", mesh)
            splat, self.splat = open_backend("splat", splat)
        finally:
            log.removeHandler(warnings)
        self.names = (mesh, splat)
        # A worker's own log may have no reader, so these travel to the run.
        self.notice = " ".join(record.getMessage() for record in warnings.buffer)[:NOTICE_LENGTH_MAX]
        self.identity = Renderer(
            name="tickcam",
            version=__version__,
            backends=f"mesh={mesh}/{self.mesh.version} splat={splat}/{self.splat.version}",
            hardware=" and ".join(dict.fromkeys((self.mesh.hardware, self.splat.hardware))),
        )


class Stage:
    def __init__(self, manifest: WorldManifest, backends: Backends, assets: Assets) -> None:
        parts: tuple[Geom | PlacedSplat, ...] = (*manifest.geoms, *manifest.splats)
        _check_references(manifest, parts)
        self.digests = frozenset(assets_of(manifest))
        self._specs = {spec.name: spec for spec in manifest.sensors}
        self._entities = len(manifest.entities)
        self._pipelines: dict[str, CameraPipeline | LidarPipeline] = {}
        if cameras := [spec for spec in manifest.sensors if isinstance(spec, CameraSpec)]:
            splats = backends.splat.load(manifest, assets) if manifest.splats else None
            painter = Painter(backends.mesh.load(manifest, assets), splats)
            self._pipelines |= {spec.name: CameraPipeline(spec, painter) for spec in cameras}
        if lidars := [spec for spec in manifest.sensors if isinstance(spec, LidarSpec)]:
            from tickcam.render.rays import RayScene  # A rig of cameras need not load the ray caster.

            rays = RayScene(manifest, assets)
            self._pipelines |= {spec.name: LidarPipeline(spec, rays) for spec in lidars}
        bodies = {part.object: part.entity for part in parts}
        self._labels = np.full(max(bodies, default=0) + 2, NOTHING, np.int32)  # NOTHING indexes the last.
        self._labels[list(bodies)] = list(bodies.values())

    def render(self, frame: WorldStateFrame, capture: Capture) -> tuple[Arrays, Arrays | None]:
        """Return the arrays of a sample, and of its truth if the capture asks for that."""
        motion = motion_of(frame)
        if motion.poses.shape[1] != self._entities:
            raise ProtocolError(f"The frame poses {motion.poses.shape[1]} of {self._entities} entities.")
        if capture.sensor not in self._pipelines:
            raise ProtocolError(f"The manifest has no sensor named {capture.sensor!r}.")
        clean = self._pipelines[capture.sensor].render(motion, frame.time_ns, capture.truth)
        arrays, objects = degrade(self._specs[capture.sensor], *clean, capture.seed)
        return arrays, None if objects is None else {"objects": objects, "labels": self._labels.take(objects)}


def _check_references(manifest: WorldManifest, parts: tuple[Geom | PlacedSplat, ...]) -> None:
    """Kernels check no bounds, so no index from the wire reaches them unchecked."""
    riders: tuple[Any, ...] = (*parts, *manifest.lights, *manifest.sensors)
    if not (
        all(0 <= rider.entity < len(manifest.entities) for rider in riders)
        and all(0 <= part.object < 1 << 24 for part in parts)
        and all(0 <= geom.material < len(manifest.materials) for geom in manifest.geoms)
        and all((geom.shape == "mesh") == (geom.mesh is not None) for geom in manifest.geoms)
    ):
        raise ProtocolError("The manifest names an entity, object, material or mesh that it lacks.")
