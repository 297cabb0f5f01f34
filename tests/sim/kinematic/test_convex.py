import mujoco
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from tickcam.sim.kinematic.convex import convex_clearance, geom_support

HALF_SIZES_M = np.array([0.35, 0.2, 0.1])
WEDGE = "0 0 0  .5 0 0  0 .4 0  0 0 .3  .5 0 .3  0 .4 .3"
# Each geom, and how far it reaches along a unit vector of its own frame.
SHAPES = {
    'type="box" size=".005 3 1"': lambda n, _: abs(n) @ (0.005, 3, 1),
    'type="box" size=".2 .3 .4"': lambda n, _: abs(n) @ (0.2, 0.3, 0.4),
    'type="cylinder" size=".1 .5"': lambda n, _: 0.1 * np.hypot(n[0], n[1]) + 0.5 * abs(n[2]),
    'type="capsule" size=".05 .5"': lambda n, _: 0.05 + 0.5 * abs(n[2]),
    'type="sphere" size=".2"': lambda n, _: 0.2,
    'type="ellipsoid" size=".1 .2 .4"': lambda n, _: np.linalg.norm(n * (0.1, 0.2, 0.4)),
    'type="mesh" mesh="wedge"': lambda n, model: (model.mesh_vert @ n).max(),
}
POSES = 150


@pytest.mark.parametrize("geom", SHAPES)
def test_a_clearance_is_the_widest_gap_between_two_parallel_planes(geom):
    """No plane parts two shapes by more than their distance, so one that does by that much proves it."""
    asset = f'<asset><mesh name="wedge" vertex="{WEDGE}"/></asset>'
    model = mujoco.MjModel.from_xml_string(f"<mujoco>{asset}<worldbody><geom {geom}/></worldbody></mujoco>")
    rng = np.random.default_rng(0)
    distances_m = []
    for _ in range(POSES):
        # Level, centred and all but parallel poses are the usual ones, and the hardest.
        position = rng.uniform(-0.9, 0.9, 3) * (1, rng.integers(2), rng.integers(2))
        turn = rng.normal(size=3) * rng.choice([0, 1e-9, 1e-5, 1]) * rng.integers(2, size=3)
        R_box_geom = Rotation.from_rotvec(turn).as_matrix()

        def gap_m(n, position=position, R_box_geom=R_box_geom):
            return n @ position - SHAPES[geom](-n @ R_box_geom, model) - abs(n) @ HALF_SIZES_M

        found = convex_clearance(HALF_SIZES_M, geom_support(model, 0), position, R_box_geom, 9)
        distances_m.append(found.distance_m)
        assert gap_m(found.normal) == pytest.approx(found.distance_m, abs=1e-4)
        assert found.point @ found.normal == pytest.approx(abs(found.normal) @ HALF_SIZES_M, abs=1e-4)
        assert (abs(found.point) <= HALF_SIZES_M + 1e-9).all()
        others = rng.normal(size=(10, 3))
        widest_m = max(gap_m(n / np.linalg.norm(n)) for n in others)
        assert widest_m <= max(found.distance_m, 0) + 1e-6
    assert 0.1 < np.mean(np.array(distances_m) > 0) < 0.9
