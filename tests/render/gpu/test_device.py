import numpy as np
import pytest

pytest.importorskip("triton")

import torch
import triton
import triton.language as tl

from benchmarks.stub_device import stub_device
from tests.support.interpreter import InterpretedDevice, staged_views
from tickcam.render.backend import View
from tickcam.render.gpu.device import Staging, gpu_kernel
from tickcam.render.gpu.layers import locate, program_items
from tickcam.scene.world import World

RECTS = [(0, 0, 9, 7), (1, 1, 1, 1), (3, 3, 0, 0), (2, 1, 1, 2), (0, 2, 16, 8), (4, 4, 5, 3)]


@gpu_kernel
def write_places(count: int, views, places, shift: int, BLOCK: tl.constexpr):
    pixel, exists = program_items(count, BLOCK)
    view, column, row = locate(views, pixel)
    tl.store(places + pixel + shift, 10_000 * view + 100 * row + column, exists)


def places_of(device, rects, shift=0):
    lens = {"fx": 9.0, "fy": 9.0, "cx": 8.0, "cy": 8.0, "width": 17, "height": 17, "clip_m": 0.1}
    poses = {"T_world_camera": np.eye(4), "T_world_entities": np.eye(4)[None], "headlight_world": np.ones(3)}
    views, staging = staged_views(device, World(), [View(rect=rect, **lens, **poses) for rect in rects])
    staging.send()
    places = device.empty(views.pixel_count, torch.int32)
    device.launch(write_places, views.pixel_count, views.tables, places, shift)
    return places


@pytest.mark.parametrize("block_max", [None, 1024])
def test_each_pixel_finds_its_view_and_its_place(block_max):
    expected = [
        10_000 * view + 100 * row + column
        for view, (_, _, columns, rows) in enumerate(RECTS)
        for row, column in np.ndindex(rows, columns)
    ]
    assert places_of(InterpretedDevice(block_max), RECTS).tolist() == expected


def test_the_interpreter_notices_a_store_past_the_end():
    with pytest.raises(Exception, match="1 addresses lie in no tensor"):
        places_of(InterpretedDevice(), RECTS, shift=1)


@gpu_kernel
def write_wide(count: int, words, BLOCK: tl.constexpr):
    tl.store((words + 1).to(tl.pointer_type(tl.int64)), 0)


def test_the_interpreter_refuses_what_only_a_gpu_would():
    device = InterpretedDevice()
    with pytest.raises(Exception, match="misaligned"):
        device.launch(write_wide, 1, device.empty(4, torch.int32))
    with pytest.raises(AssertionError, match=r"takes no .*int64"):
        places_of(device, RECTS, shift=np.int64(0))


def test_a_kernel_is_compiled_once_for_any_count():
    with stub_device(80) as device:
        for rects in (RECTS, RECTS[1:2], RECTS[4:5]):
            places_of(device, rects)
    ((compiled,),) = device.compiled.values()
    assert ".target sm_80" in compiled.asm["ptx"]


@gpu_kernel
def write_sum(count: int, pair, scale: float, BLOCK: tl.constexpr):
    tl.store(pair[0] + tl.arange(0, BLOCK), (pair[1] + count) * scale)


def test_a_later_launch_takes_the_variant_and_the_arguments_that_triton_would():
    launches = []
    with stub_device(80) as device:
        triton.runtime.driver.active.launcher_cls = lambda source, _: (
            lambda *arguments: launches.append((source.hash(), arguments[:3], arguments[9:]))
        )
        floats, doubles = (device.empty(64, dtype) for dtype in (torch.float32, torch.float64))
        pairs = [(floats, number) for number in (5, 7, 1, 16, 1 << 31)] + [(floats[1:], 5), (doubles, 5)]
        for pair in pairs * 2:
            for count in (3, 40):
                device.launch(write_sum, count, pair, 0.5, block=32)
                write_sum[(-(-count // 32),)](count, pair, 0.5, BLOCK=32, enable_fp_fusion=False)
    assert len(launches) == 8 * len(pairs) and len({source for source, *_ in launches}) == len(pairs) - 1
    assert launches[::2] == launches[1::2]


def test_a_batch_like_the_last_is_staged_in_one_upload():
    device = InterpretedDevice()
    rng = np.random.default_rng(0)
    arrays = [rng.random((size, 3)).astype(kind)[:, ::-1] for size in (5, 0, 30_000, 7) for kind in "fd?"]
    for _ in range(2):
        device.counts.clear()
        staging = Staging(device)
        tensors = [staging.add(array) for array in arrays]
        staging.send()
        for tensor, array in zip(tensors, arrays, strict=True):
            np.testing.assert_array_equal(tensor.numpy(), array)
    assert device.counts == {"upload": 1}
