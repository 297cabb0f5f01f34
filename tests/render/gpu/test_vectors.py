import numpy as np
import pytest

pytest.importorskip("triton")

import torch
import triton.language as tl

from benchmarks.stub_device import stub_device
from tests.support.interpreter import InterpretedDevice
from tickcam.geometry import transforms
from tickcam.render.gpu import vectors
from tickcam.render.gpu.device import gpu_kernel
from tickcam.render.gpu.layers import program_items


@gpu_kernel
def exercise(count: int, T_a_bs, points, colors, results, BLOCK: tl.constexpr):
    item, exists = program_items(count, BLOCK)
    T_a_b, out = T_a_bs + 16 * item, results + 12 * item
    point = vectors.load_vec3(points + 3 * item)
    origin = vectors.origin_of(T_a_b)
    vectors.store_vec3(out, vectors.transform_vec3(T_a_b, point), exists)
    vectors.store_vec3(out + 3, vectors.transform_back(T_a_b, point), exists)
    vectors.store_vec3(out + 6, vectors.normalize(vectors.cross(point, origin)), exists)
    vectors.store_vec3(out + 9, vectors.saturate_vec3(vectors.lerp_vec3(point, origin, 0.25)), exists)
    rgb = vectors.load_rgb(colors + 3 * item, exists)
    vectors.store_rgb(colors + 3 * item, vectors.multiply(rgb, point), exists)


def run(device):
    rng = np.random.default_rng(0)
    T_a_bs = transforms.transform_from_pose(rng.normal(size=(20, 7))).astype(np.float32)
    points = rng.normal(size=(20, 3)).astype(np.float32)
    colors = rng.integers(0, 256, (20, 3), np.uint8)
    tensors = [*map(device.constant, (T_a_bs, points, colors)), device.empty((20, 4, 3), torch.float32)]
    device.launch(exercise, 20, *tensors)
    return T_a_bs, points, colors, tensors[2].numpy(), tensors[3].numpy()


def test_the_helpers_agree_with_numpy():
    T_a_bs, points, colors, products, results = run(InterpretedDevice())
    homogeneous = np.c_[points, np.ones(20)][..., None]
    origins = T_a_bs[:, :3, 3]
    normals = np.cross(points, origins)
    expected = [
        (T_a_bs @ homogeneous)[:, :3, 0],
        (np.linalg.inv(T_a_bs) @ homogeneous)[:, :3, 0],
        normals / np.linalg.norm(normals, axis=1, keepdims=True),
        (0.75 * points + 0.25 * origins).clip(0, 1),
    ]
    np.testing.assert_allclose(results, np.stack(expected, axis=1), atol=1e-5)
    np.testing.assert_array_equal(products, np.rint(colors * points).clip(0, 255))


def test_the_helpers_compile():
    with stub_device() as device:
        run(device)
    assert len(device.compiled) == 1
