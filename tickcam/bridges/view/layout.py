"""The paths of Rerun's entities, and the panels that show them."""

from collections.abc import Mapping

import numpy as np
import rerun.blueprint as rrb

from tickcam.bridges.names import UniqueNames, topic_token

TIMELINE = "sim_time"
WORLD, EPISODES = "/world", "/episodes"
IMU_OUTPUTS = ("linear_acceleration", "angular_velocity")
# With more panels than this, each sensor's become tabs.
_PANELS_MAX = 4
_BACKGROUND = (24, 26, 32)

SensorOutputs = Mapping[
    str, tuple[str, ...]
]  # By sensor: a camera's images, `IMU_OUTPUTS`, or none for a lidar.


class EntityPaths:
    def __init__(self) -> None:
        self._distinct = UniqueNames()

    def body(self, name: str, index: int) -> str:
        return self._distinct.of(
            name or index, f"{WORLD}/bodies/{topic_token(name) if name else f'body_{index}'}"
        )

    def sensor(self, name: str) -> str:
        return self._distinct.of(("sensor", name), f"{WORLD}/sensors/{topic_token(name)}")

    def output(self, name: str, output: str) -> str:
        return f"{self.sensor(name)}/{output if output in IMU_OUTPUTS else f'image/{output}'}"


def build_blueprint(
    paths: EntityPaths, outputs: SensorOutputs, flat: set[str], eye: np.ndarray | None
) -> rrb.Blueprint:
    """The scene, beside a panel for each output. `eye` has a viewpoint, and what it looks at.

    Only the colours of the `flat` cameras, whose lenses Rerun can model, are also drawn in the scene.
    """
    groups, hidden = [], []
    for name, kinds in outputs.items():
        panels: list[rrb.View] = []
        for kind in kinds:
            path, title = paths.output(name, kind), f"{name}: {kind.replace('_', ' ')}"
            view = rrb.TimeSeriesView if kind in IMU_OUTPUTS else rrb.Spatial2DView
            panels.append(view(origin=path, name=title))
            if kind != "rgb" or name not in flat:
                hidden.append(f"- {path}")
        groups += [panels] if panels else []
    scene = rrb.Spatial3DView(
        origin=WORLD,
        name="world",
        contents=[f"+ {WORLD}/**", *hidden],
        background=_BACKGROUND,
        eye_controls=None if eye is None else rrb.EyeControls3D(position=eye[0], look_target=eye[1]),
    )
    side: list[rrb.View | rrb.Container] = [panel for panels in groups for panel in panels]
    if len(side) > _PANELS_MAX:
        side = [rrb.Tabs(*panels) for panels in groups]
    columns = -(-len(side) // _PANELS_MAX)
    whole = (
        rrb.Horizontal(scene, rrb.Grid(*side, grid_columns=columns), column_shares=[2.5, columns])
        if side
        else scene
    )
    return rrb.Blueprint(whole, rrb.TimePanel(state="collapsed", timeline=TIMELINE), collapse_panels=True)
