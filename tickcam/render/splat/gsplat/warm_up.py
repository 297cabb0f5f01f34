"""Draws a tiny scene, which compiles the Triton kernels and checks that the GPU really draws."""

import numpy as np

from tickcam.errors import BackendError
from tickcam.render.backend import NOTHING, Layer, View
from tickcam.render.gpu.device import Device
from tickcam.render.splat.gsplat.gpu import CPU_FALLBACK_HINT, Gpu
from tickcam.scene.assets import Asset, Assets
from tickcam.scene.world import PlacedSplat, World

_SIDE = 3
_FOCAL_PX = 100.0
_DEPTH_M = 2.0
_OBJECT = 7
_OPACITY = 0.8
_LEVEL = 255 * 0.5 * _OPACITY  # With no harmonics, a Gaussian is mid grey.


def warm_up(gpu: Gpu, device: Device) -> None:
    try:
        layer = _draw_test_scene(gpu, device)
    except BackendError:
        raise
    except Exception as error:
        raise BackendError(
            f"The {gpu.model} could not draw a test scene. Triton needs a GPU that it supports, a C compiler "
            f"and Python's headers. {CPU_FALLBACK_HINT}\n{type(error).__name__}: {str(error)[-2000:]}"
        ) from error
    check_test_picture(gpu, layer)


def check_test_picture(gpu: Gpu, layer: Layer) -> None:
    drawn = (layer.rgb[1, 1, 0], layer.depth[1, 1], layer.objects[1, 1])
    wanted = (_LEVEL, _DEPTH_M, _OBJECT)
    if not np.allclose(drawn, wanted, rtol=0.02):
        raise BackendError(
            f"The {gpu.model} drew a test scene wrongly: level, depth and object are "
            f"{tuple(map(float, drawn))}, not {wanted}. Install the versions of gsplat and triton that "
            f'`pip install ".[cuda]"` picks. {CPU_FALLBACK_HINT}'
        )


def _draw_test_scene(gpu: Gpu, device: Device) -> Layer:
    from tickcam.render.splat.gsplat.scene import GsplatScene  # With an unsupported Triton, this can fail.

    gaussian = {
        "means": [(0, 0, _DEPTH_M)],
        "quats_wxyz": [(1, 0, 0, 0)],
        "scales": [(1, 1, 1)],
        "opacities": [_OPACITY],
        "sh": np.zeros((1, 4, 3)),
    }
    asset = Asset.of({name: np.array(values, np.float32) for name, values in gaussian.items()})
    world = World(splats=(PlacedSplat(object=_OBJECT, entity=0, asset=asset.digest, antialiased=True),))
    view = View(
        fx=_FOCAL_PX,
        fy=_FOCAL_PX,
        cx=1.0,
        cy=1.0,
        width=_SIDE,
        height=_SIDE,
        rect=(0, 0, _SIDE, _SIDE),
        clip_m=0.05,
        T_world_camera=np.eye(4),
        T_world_entities=np.eye(4)[None],
        headlight_world=np.array([0.0, 0.0, 1.0]),
    )
    behind = Layer(
        rgb=np.zeros((_SIDE, _SIDE, 3), np.uint8),
        depth=np.full((_SIDE, _SIDE), np.inf, np.float32),
        objects=np.full((_SIDE, _SIDE), NOTHING, np.int32),
    )
    return GsplatScene(gpu, device, world, Assets(lambda _: asset.content)).draw([view] * 2, [behind] * 2)[1]
