"""A manifest, loaded and ready to render any frame of it."""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from msgspec.structs import replace

from tickcam.calib.specs import CameraSpec, LidarSpec
from tickcam.errors import ProtocolError
from tickcam.geometry.transforms import Motion
from tickcam.render.backend import NOTHING
from tickcam.render.camera import CameraPipeline
from tickcam.render.compositor import load_compositor
from tickcam.render.deformed import frozen_at
from tickcam.render.noise import apply_noise
from tickcam.render.rays.lidar import LidarPipeline
from tickcam.render.registry import Backends
from tickcam.scene.arrays import Arrays
from tickcam.scene.assets import Assets
from tickcam.scene.world import Geom, PlacedSplat, assets_of
from tickcam.sync.messages import Capture, WorldManifest, WorldStateFrame, motions_of

RenderedSample = tuple[Arrays, Arrays | None]  # A sample, and its truth if the capture asks for that.


class SceneRenderer:
    def __init__(
        self,
        manifest: WorldManifest,
        backends: Backends,
        assets: Assets,
        labels: Iterable[tuple[int, int]] = (),
    ) -> None:
        """`labels` pairs objects with their bodies in truth, where those are not their entities."""
        parts: tuple[Geom | PlacedSplat, ...] = (*manifest.geoms, *manifest.splats)
        _check_references(manifest, parts)
        self.digests = frozenset(assets_of(manifest))
        self._manifest, self._backends, self._assets = manifest, backends, assets
        self._specs = {spec.name: spec for spec in manifest.sensors}
        self._entities = len(manifest.entities)
        self._pipelines: dict[str, CameraPipeline | LidarPipeline] = {}
        lidars = [spec for spec in manifest.sensors if isinstance(spec, LidarSpec)]
        with ThreadPoolExecutor(1) as beside:  # Building trees releases the GIL, so cameras load meanwhile.
            rays = beside.submit(_ray_scene, manifest, assets) if lidars else None
            if cameras := [spec for spec in manifest.sensors if isinstance(spec, CameraSpec)]:
                self._painter = load_compositor(manifest, backends.mesh, backends.splat, assets)
                self._pipelines |= {spec.name: CameraPipeline(spec) for spec in cameras}
        if rays:
            self._pipelines |= {spec.name: LidarPipeline(spec, rays.result()) for spec in lidars}
        bodies = {part.object: part.entity for part in parts} | dict(labels)
        self._labels = np.full(max(bodies, default=0) + 2, NOTHING, np.int32)  # NOTHING indexes the last.
        self._labels[list(bodies)] = list(bodies.values())

    def render(self, captures: Sequence[tuple[WorldStateFrame, Capture]]) -> list[RenderedSample]:
        """Render captures of any frames of this stage. The back ends get all cameras' views as one batch."""
        motions = [self._checked_motion(frame, capture) for frame, capture in captures]
        if self._manifest.deformables:
            return [self._frozen(frame, capture).render([(frame, capture)])[0] for frame, capture in captures]
        pipelines = [self._pipelines[capture.sensor] for _, capture in captures]
        plans = {
            n: each.plan(motions[n]) for n, each in enumerate(pipelines) if isinstance(each, CameraPipeline)
        }
        views = [view for plan in plans.values() for view in plan]
        nears_m = [self._specs[captures[n][1].sensor].near_m for n, plan in plans.items() for _ in plan]
        layers, rendered = iter(self._painter.composite(views, near_m=nears_m) if views else ()), []
        for n, ((frame, capture), pipeline) in enumerate(zip(captures, pipelines, strict=True)):
            if isinstance(pipeline, CameraPipeline):
                clean = pipeline.finish(plans[n], [next(layers) for _ in plans[n]], capture.truth)
            else:
                clean = pipeline.render(motions[n], frame.time_ns, capture.truth)
            arrays, objects = apply_noise(self._specs[capture.sensor], *clean, capture.seed)
            truth = None if objects is None else {"objects": objects, "labels": self._labels.take(objects)}
            rendered.append((arrays, truth))
        return rendered

    def _frozen(self, frame: WorldStateFrame, capture: Capture) -> "SceneRenderer":
        """Return a stage for one capture, on which the flexes and skins are rigid."""
        manifest, assets = frozen_at(frame, self._manifest, self._assets)
        labels = [(each.object, each.label) for each in self._manifest.deformables]
        return SceneRenderer(
            replace(manifest, sensors=(self._specs[capture.sensor],)), self._backends, assets, labels
        )

    def _checked_motion(self, frame: WorldStateFrame, capture: Capture) -> Motion:
        motion = motions_of(frame, capture)[0]
        if motion.poses.shape[1] != self._entities:
            raise ProtocolError(f"The frame poses {motion.poses.shape[1]} of {self._entities} entities.")
        if capture.sensor not in self._pipelines:
            raise ProtocolError(f"The manifest has no sensor named {capture.sensor!r}.")
        return motion


def _ray_scene(manifest: WorldManifest, assets: Assets) -> Any:
    from tickcam.render.rays import RayScene  # A rig of cameras need not load the ray caster.

    return RayScene(manifest, assets)


def _check_references(manifest: WorldManifest, parts: tuple[Geom | PlacedSplat, ...]) -> None:
    """Kernels check no bounds, so no index from the wire reaches them unchecked."""
    geoms = (*manifest.geoms, *manifest.shadow_geoms)
    riders: tuple[Any, ...] = (*parts, *manifest.shadow_geoms, *manifest.lights, *manifest.sensors)
    if not (
        all(0 <= rider.entity < len(manifest.entities) for rider in riders)
        and all(0 <= part.object < 1 << 24 for part in parts)
        and all(0 <= geom.material < len(manifest.materials) for geom in geoms)
        and all((geom.shape == "mesh") == (geom.mesh is not None) for geom in geoms)
    ):
        raise ProtocolError("The manifest names an entity, object, material or mesh that it lacks.")
