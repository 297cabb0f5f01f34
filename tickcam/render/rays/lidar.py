"""The lidar pipeline: casts a sweep's rays, and turns the hits into a scan."""

import numpy as np

from tickcam.calib.specs import LidarSpec
from tickcam.geometry import transforms
from tickcam.geometry.transforms import Motion
from tickcam.render.backend import Overrides
from tickcam.render.rays import RayScene
from tickcam.scene.arrays import Arrays


class LidarPipeline:
    def __init__(self, spec: LidarSpec, scene: RayScene) -> None:
        self._spec = spec
        self._scene = scene
        self._T_entity_sensor = transforms.transform_from_pose((*spec.pos, *spec.quat_wxyz))

    def render(
        self,
        motion: Motion,
        time_ns: int,
        with_objects: bool,
        T_entity_sensor: np.ndarray | None = None,
        overrides: Overrides | None = None,
    ) -> tuple[Arrays, np.ndarray | None]:
        """Return the scan's arrays and, if asked for, the object at each point.

        `T_entity_sensor` replaces the spec's mount.
        """
        spec = self._spec
        firings = spec.pattern.firings(spec.sweep_s, time_ns)
        hits = self._scene.cast(
            entity=spec.entity,
            T_entity_sensor=self._T_entity_sensor if T_entity_sensor is None else T_entity_sensor,
            directions=firings.directions,
            times_s=firings.times_s - np.float32(spec.sweep_s),
            motion=motion,
            near_m=spec.near_m,
            far_m=spec.far_m,
            ignored=spec.housing,
            origins=firings.origins,
            overrides=overrides,
        )
        returns = np.flatnonzero(np.isfinite(hits.ranges_m))
        points = firings.directions.take(returns, axis=0) * hits.ranges_m[returns, None]
        if firings.origins is not None:
            points += firings.origins.take(returns, axis=0)
        arrays = {
            "points": points,
            "time_s": firings.times_s[returns],
            "ring": firings.rings[returns],
            "intensity": hits.intensity[returns],
        }
        return arrays, hits.objects[returns] if with_objects else None
