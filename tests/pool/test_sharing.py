"""Many simulations on one pool."""

import json
import os
import shutil
import sys
from collections import Counter

import psutil
import pytest

import tickcam
from tests.support import fleet
from tests.support.sims import camera, eventually, load, local_workers, process, rig, run
from tickcam import TickcamError
from tickcam.pool.client import RenderClient


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("fleet")


@pytest.fixture(scope="module")
def expected(folder):
    logs = [fleet.alone(n, folder) for n in range(fleet.COUNT)]
    assert len({log[-1]["front"] for log in logs}) == fleet.COUNT
    return logs


def test_sixteen_share_a_local_pool_and_each_gets_its_own_bytes(folder, expected, monkeypatch):
    fetched = Counter()
    serve = RenderClient._on_query
    monkeypatch.setattr(
        RenderClient,
        "_on_query",
        lambda self, key: fetched.update([tuple(key.split("/")[1::2])]) or serve(self, key),
    )
    with tickcam.Pool.local(2) as pool:
        assert fleet.together(folder, pool) == (expected, 0)
        threads = {psutil.Process(each.pid).environ()["TICKCAM_THREADS"] for each in local_workers(pool)}
    assert threads == {os.environ.get("TICKCAM_THREADS") or str(max(1, len(os.sched_getaffinity(0)) // 2))}
    assert Counter(kind for kind, _ in fetched) == {"manifest": 4, "asset": 2}
    assert set(fetched.values()) == {2}, "each is loaded once by each worker"


ON_RAY = """
import json, os, signal, sys
from pathlib import Path
import psutil, ray, tickcam
from tests.support import fleet
from tests.support.sims import eventually
from tickcam.pool.ray_cluster import start_private_ray

def actors():
    return [p for p in psutil.Process().children(recursive=True) if "_Actor" in " ".join(cmdline(p))]

def cmdline(p):
    try:
        return p.cmdline()
    except psutil.Error:
        return []

def at_step(step):
    if step == 24:
        found["shared"] = any("tickcam-samples" in each.path for each in actors()[0].memory_maps())
        actors()[0].kill()
    if step == 40:
        eventually(lambda: len(pool._dispatcher.workers) == 2)
        pool.resize(1)

found = {}
start_private_ray(num_cpus=2, num_gpus=1, object_store_memory=80_000_000, log_to_driver=False)
with tickcam.Pool.ray(2) as pool:
    found["logs"] = repr(fleet.together(Path(sys.argv[1]), pool, at_step)[0])
    eventually(lambda: len(actors()) == 1)
    pool.resize(2)
    eventually(lambda: len(pool._dispatcher.workers) == 2)
eventually(lambda: not actors())
for name, keywords in {"room": {"cpus_per_worker": 3}, "gpu": {"gpus_per_worker": 0.5}}.items():
    try:
        with tickcam.Pool.ray(1, **keywords) as pool:
            fleet.attach(0, Path(sys.argv[1]), pool)
            found[name] = pool._dispatcher.admission.renderer.backends
    except tickcam.TickcamError as error:
        found[name] = str(error)
ray.shutdown()
print(json.dumps(found))
"""


def test_sixteen_share_a_pool_on_ray_while_a_worker_is_killed_and_the_pool_resized(folder, expected):
    pytest.importorskip("ray")
    can_isolate = os.geteuid() == 0 and shutil.which("unshare") and shutil.which("ip")
    prefix = ("unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh") if can_isolate else ()
    with process("-c", ON_RAY, folder, prefix=prefix, RAY_USAGE_STATS_ENABLED="0") as child:
        output, errors = child.communicate(timeout=400)
    assert child.returncode == 0, errors
    found = json.loads(output.splitlines()[-1])
    assert found["logs"] == repr(expected) and "died on Ray" in errors
    assert found["shared"], "an actor on the pool's host answers by local IPC"
    assert "No node of the Ray cluster has the 3 CPUs" in found["room"]
    assert "gsplat" in found["gpu"] or "was given a GPU" in found["gpu"]


def test_without_ray_the_error_has_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(TickcamError, match=r'pip install "\.\[ray\]"'):
        tickcam.Pool.ray(1)


def test_a_slow_simulation_does_not_starve_the_rest(scripted):
    slow_model, slow_data = load()
    model, data = load()
    hog = rig(front=camera(rate_hz=500, latency_s=1))
    with (
        tickcam.Pool.local(1, mesh="scripted") as pool,
        tickcam.attach(slow_model, slow_data, hog, workers=pool) as slow,
        tickcam.attach(model, data, rig(), workers=pool) as quick,
    ):
        slow.reset()
        slow_data.qpos[0] = scripted.SLOW
        run(slow_model, slow_data, slow, 400)
        for _ in range(3):
            quick.capture()
        assert sum(each.is_ready for each in slow.engine.pending) < 20


def test_one_failure_among_many_is_named_and_the_others_finish(scripted):
    sims = [load(qvel=(0, 0)) for _ in range(3)]
    with tickcam.Pool.local(1, mesh="scripted") as pool:
        everyone = [tickcam.attach(model, data, rig(), workers=pool) for model, data in sims]
        for (_, data), x in zip(sims, (1, scripted.RAISE, 3), strict=True):
            data.qpos[0] = x
        with pytest.raises(TickcamError, match=r"Simulation 1: .*paint ran out"):
            tickcam.reset_all(everyone)
        assert everyone[2].latest["front"].depth[0, 0] == 3
        for call in (lambda: tickcam.tick_all(everyone[0]), lambda: tickcam.reset_all(everyone, seed=[1])):
            with pytest.raises(TickcamError, match=r"list of the Sensors|one entry for each"):
                call()


def test_workers_are_spread_over_the_gpus_as_this_process_numbers_them(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "96,GPU-ab12,94")
    with tickcam.Pool.local(3, gpus=[2, 1]) as pool:
        slots = eventually(lambda: len(pool._supervisor._slots) == 3 and dict(pool._supervisor._slots))
        environments = [psutil.Process(slots[slot].runner.popen.pid).environ() for slot in range(3)]
        assert [each["CUDA_VISIBLE_DEVICES"] for each in environments] == ["94", "GPU-ab12", "94"]
        with pytest.raises(TickcamError, match="was given a GPU"):
            tickcam.attach(*load(), rig(), workers=pool)
    with pytest.raises(TickcamError, match="no GPU 3"):
        tickcam.Pool.local(1, gpus=[3])


def test_a_back_end_that_wants_batches_gets_them_across_simulations(scripted, monkeypatch):
    monkeypatch.setenv("SCRIPTED_BATCH", "8")
    sims = [load(qvel=(0, 0)) for _ in range(7)]
    with tickcam.Pool.local(1, mesh="scripted") as pool:
        everyone = [tickcam.attach(model, data, rig(), workers=pool) for model, data in sims]
        places = [scripted.SLOW, 1, 2, 3, 4, 5, 6]  # The others queue up behind the first.
        for (_, data), x in zip(sims, places, strict=True):
            data.qpos[0] = x
        frames = [samples["front"] for samples in tickcam.capture_all(everyone)]
        assert [frame.depth[0, 0] for frame in frames] == places and max(f.rgb[0, 0, 0] for f in frames) >= 4
        sims[3][1].qpos[0] = scripted.RAISE
        with pytest.raises(TickcamError, match=r"Simulation 3: .*paint ran out"):
            tickcam.capture_all(everyone)
        assert [sensors.stats()["front"].delivered for sensors in everyone] == [2, 2, 2, 1, 2, 2, 2]
