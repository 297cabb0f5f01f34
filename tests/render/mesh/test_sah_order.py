import itertools

import numpy as np
import pytest

from tickcam.render.mesh.cpu.sah_order import sah_order


@pytest.mark.parametrize("scale", [0, 1, 1e30])
def test_each_group_keeps_its_own_triangles(scale):
    corners = (np.random.default_rng(0).normal(size=(5003, 3, 3)) * scale).astype(np.float32)
    bounds = [0, 0, 3, 70, 70, 1301, 5003]
    order = sah_order(corners, bounds)
    for start, stop in itertools.pairwise(bounds):
        assert sorted(order[start:stop]) == list(range(start, stop))


def test_shuffled_clumps_of_eight_become_the_meshlets():
    rng = np.random.default_rng(0)
    centers = np.array(list(itertools.product(range(4), repeat=3)))
    clumps = rng.permutation(np.arange(len(centers)).repeat(8))
    jitter = rng.uniform(-0.01, 0.01, (len(centers), 3, 3))
    corners = (centers[:, None] + jitter)[clumps].astype(np.float32)
    meshlets = clumps[sah_order(corners, [0, len(corners)])].reshape(-1, 8)
    assert (meshlets == meshlets[:, :1]).all()


def test_slivers_get_meshlets_of_their_own():
    rng = np.random.default_rng(0)
    corners = (rng.random((64, 1, 3)) + rng.uniform(0, 0.01, (64, 3, 3))).astype(np.float32)
    is_sliver = np.arange(64) % 8 == 0
    corners[is_sliver, 0, 0] += 20
    slivers_by_meshlet = is_sliver[sah_order(corners, [0, 64])].reshape(-1, 8).sum(axis=1)
    assert sorted(slivers_by_meshlet) == [0] * 7 + [8]
