"""The gsplat back end on a GPU: against bare `gsplat.rasterization`, and through the whole service."""

import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import mujoco
import numpy as np

import tickcam
from benchmarks import workloads
from benchmarks.measure import Row, Work, costs, race
from tickcam.errors import BackendError
from tickcam.geometry import transforms
from tickcam.render.backend import NOTHING, Layer, View
from tickcam.render.splat.gsplat import GsplatSplats
from tickcam.scene.assets import Asset, Assets
from tickcam.scene.world import PlacedSplat, World

TIME_RATIO_MAX = 1.25
FRAMES_PER_S_MIN = 300
IN_FLIGHT = 16

_HALF_ROOM_M = np.array([4.0, 3.0, 1.5])
_WALK = workloads.Workload("", eye=(-3.5, -2.5, 0.2), target=(0, 0, -0.3))


@dataclass(frozen=True)
class Job:
    gaussians: int = 1_000_000
    intrinsics: tickcam.Intrinsics = workloads.INTRINSICS
    frames: int = 1500  # Through the service.
    workers: int = 1
    device: str = "cuda:0"

    def __str__(self) -> str:
        size = f"{self.intrinsics.width}x{self.intrinsics.height}"
        return f"{self.gaussians:,} Gaussians at {size}, RGB and depth"


def write_room(path: Path, count: int) -> None:
    """Write a PLY of degree 3: most Gaussians lie on the six sides of a room, and a fifth float in it."""
    rng = np.random.default_rng(0)
    means = rng.uniform(-1, 1, (count, 3))
    on_side = np.flatnonzero(rng.random(count) < 0.8)
    means[on_side, rng.integers(0, 3, len(on_side))] = rng.choice((-1, 1), len(on_side))
    spacing_m = np.sqrt(180 / count)  # The sides have 180 square metres.
    groups = {
        "f_dc": np.sin(5 * means) + rng.normal(0, 0.3, (count, 3)),
        "f_rest": 0.05 * rng.standard_normal((count, 45), np.float32),
        "scale": np.log(0.6 * spacing_m) + rng.normal(0, 0.6, (count, 3)),
        "rot": rng.normal(size=(count, 4)),
    }
    names = ["x", "y", "z", "opacity"]
    names += [f"{prefix}_{n}" for prefix, group in groups.items() for n in range(group.shape[1])]
    table = np.hstack([means * _HALF_ROOM_M, rng.normal(0.5, 2, (count, 1)), *groups.values()], dtype="<f4")
    header = ["ply", "format binary_little_endian 1.0", f"element vertex {count}"]
    header += [*(f"property float {name}" for name in names), "end_header\n"]
    path.write_bytes("\n".join(header).encode() + table.tobytes())


def _view(job: Job, frame: int) -> View:
    K, T_world_camera = job.intrinsics, np.eye(4)
    T_world_camera[:3, 3] = eye = _WALK.eye_at(frame)
    T_world_camera[:3, :3] = transforms.rotation_facing(_WALK.target - eye) @ transforms.R_MOUNT_OPTICAL
    return View(
        **{name: getattr(K, name) for name in ("fx", "fy", "cx", "cy", "width", "height")},
        rect=(0, 0, K.width, K.height),
        clip_m=0.05,
        T_world_camera=T_world_camera,
        T_world_entities=np.eye(4)[None],
        headlight_world=T_world_camera[:3, 2],
    )


def _ours(backend: GsplatSplats, arrays: dict[str, np.ndarray], views: list[View]) -> Work:
    asset, shape = Asset.of(arrays), (views[0].height, views[0].width)
    world = World(splats=(PlacedSplat(object=0, entity=0, asset=asset.digest),))
    scene = backend.load(world, Assets(lambda _: asset.content))
    behind = Layer(  # This back end never draws into it, so one serves for all frames.
        rgb=np.zeros((*shape, 3), np.uint8),
        depth=np.full(shape, np.inf, np.float32),
        objects=np.full(shape, NOTHING, np.int32),
    )
    return lambda frame: scene.draw([views[frame % len(views)]], [behind])[0].rgb


def _bare(job: Job, arrays: dict[str, np.ndarray], views: list[View], *, packed: bool) -> Work:
    """Its cameras are on the GPU beforehand, and its pictures stay there."""
    import gsplat
    import torch

    def upload(values: object) -> torch.Tensor:
        return torch.tensor(np.array(values, np.float32), device=job.device)

    K, tensors = job.intrinsics, [upload(array) for array in arrays.values()]
    Ks = upload([[(K.fx, 0, K.cx + 0.5), (0, K.fy, K.cy + 0.5), (0, 0, 1)]])
    viewmats = [upload([transforms.invert(view.T_world_camera)]) for view in views]
    options = {"near_plane": views[0].clip_m, "sh_degree": 3, "render_mode": "RGB+ED", "packed": packed}

    def draw(frame: int) -> torch.Tensor:
        with torch.no_grad():
            images, _, _ = gsplat.rasterization(
                *tensors, viewmats[frame % len(views)], Ks, K.width, K.height, **options
            )
        if images.is_cuda:
            torch.cuda.synchronize()
        return images

    return draw


def against_gsplat(backend: GsplatSplats, job: Job, path: Path) -> Row:
    cloud, views = tickcam.load_splats(path), [_view(job, frame) for frame in range(64)]
    arrays = {name: getattr(cloud, name) for name in ("means", "quats_wxyz", "scales", "opacities", "sh")}
    ours, peers = _ours(backend, arrays, views), [_bare(job, arrays, views, packed=p) for p in (False, True)]
    alike = workloads.agreement(ours(0), 255 * peers[0](0)[0].clamp(0, 1).cpu().numpy(), 45)
    ours_s, *peers_s = race(ours, *peers)
    return costs(f"GPU splats: {job}", ours_s, f"gsplat.rasterization, {alike}", min(peers_s), TIME_RATIO_MAX)


def through_service(job: Job, path: Path) -> Row:
    """Every step captures a frame, which is handed over IN_FLIGHT steps later."""
    model, data = workloads.with_eye()
    step_s, scene = model.opt.timestep, tickcam.Scene(splats=[tickcam.Splat(path, up="+z")])
    eye = tickcam.Camera(
        body="eye", intrinsics=job.intrinsics, rate_hz=1 / step_s, latency_s=IN_FLIGHT * step_s
    )
    rig = tickcam.Rig(cameras={"eye": eye})
    _WALK.aim(data, 0)
    with tickcam.attach(model, data, rig, scene=scene, splat="gsplat", workers=job.workers) as sensors:
        if not np.isfinite(sensors.reset()["eye"].depth).any():
            sys.exit("The service drew an empty picture.")
        # The clock starts with nothing in flight, so no frame that counts was drawn before it.
        start_s, received = time.perf_counter(), 0
        for frame in range(job.frames + IN_FLIGHT):
            _WALK.aim(data, frame)
            mujoco.mj_step(model, data)
            received += len(sensors.tick())
        rate = received / (time.perf_counter() - start_s)
    return Row(
        f"GPU service: {job}",
        f"{rate:.0f} frames/s",
        result=f"{received} frames, {IN_FLIGHT} in flight",
        target=f"{FRAMES_PER_S_MIN} frames/s or more",
        met=rate >= FRAMES_PER_S_MIN,
    )


def rows(job: Job | None = None) -> Iterator[Row]:
    job = job or Job()
    try:
        backend = GsplatSplats()
    except BackendError as error:
        sys.exit(f"This benchmark needs a GPU. {error}")
    with tempfile.TemporaryDirectory() as folder:
        write_room(path := Path(folder, "room.ply"), job.gaussians)
        yield against_gsplat(backend, job, path)
        yield through_service(job, path)
