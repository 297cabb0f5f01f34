"""However the user's program ends, it ends at once and takes its workers with it."""

import resource
import signal
import subprocess
import sys

import psutil
import pytest

import tickcam
from tests.support.sims import eventually, is_running, load, process, rig

# No `__main__` guard and no `close()`, on purpose.
SCRIPT = """
import sys, tickcam
from tests.support.sims import camera, load, pinhole, rig, run

model, data = load()
late = camera(intrinsics=pinhole(320, 240), latency_s=0.1)
sensors = tickcam.attach(model, data, rig(front=late), workers=2)
run(model, data, sensors, 100)
print("running", flush=True)
ending = input()
while ending == "loop":
    run(model, data, sensors, 100)
if ending == "raise":
    raise KeyError("the user's own bug")
"""


@pytest.mark.parametrize(
    ("ending", "number", "status"),
    [
        ("return", None, 0),
        ("raise", None, 1),
        ("loop", signal.SIGINT, -signal.SIGINT),
        ("loop", signal.SIGKILL, -signal.SIGKILL),
    ],
)
def test_the_program_exits_within_two_seconds_and_no_worker_is_left(tmp_path, ending, number, status):
    (tmp_path / "train.py").write_text("import signal; signal.signal(2, signal.default_int_handler)" + SCRIPT)
    with process(tmp_path / "train.py") as child:
        assert child.stdout.readline() == "running\n", child.stderr.read()
        workers = psutil.Process(child.pid).children()
        assert len(workers) == 2
        print(ending, file=child.stdin, flush=True)
        if number:
            workers[0].suspend()
            child.send_signal(number)
        assert child.wait(2) == status
        eventually(lambda: not any(map(is_running, workers)), 2)


def test_sensors_that_are_dropped_end_their_workers():
    before = set(psutil.Process().children())
    sensors = tickcam.attach(*load(), rig())
    (worker,) = set(psutil.Process().children()) - before
    del sensors
    eventually(lambda: not is_running(worker))


def test_it_works_with_a_memlock_limit_of_64_kb():
    code = SCRIPT.partition("ending =")[0] + "print(sensors.stats()['front'].retried)"
    # Root is exempt from the limit, so also see that no shared memory is mapped at all.
    code += "; print('/dev/shm' in open('/proc/self/maps').read())"
    limit = lambda: resource.setrlimit(resource.RLIMIT_MEMLOCK, (65536, 65536))  # noqa: E731
    output = subprocess.check_output([sys.executable, "-c", code], preexec_fn=limit, text=True, timeout=300)
    assert output.split() == ["running", "0", "False"]


FORKING = """
import multiprocessing, psutil, tickcam
from tests.support.sims import load, rig

def child():
    for workers in (0, 1):
        with tickcam.attach(*load(), rig(), workers=workers) as own:
            print((own.reset()["front"].rgb == first.rgb).all(), len(psutil.Process().children()), flush=True)
    for call in (sensors.capture, lambda: tickcam.Pool.local(1)):
        try:
            call()
        except tickcam.TickcamError as error:
            print("fork" in str(error), flush=True)
    sensors.close()

sensors = tickcam.attach(*load(), rig(), workers=tickcam.Pool.local(1))
first = sensors.reset()["front"]
forked = multiprocessing.get_context("fork").Process(target=child)
forked.start()
forked.join()
print(forked.exitcode, sensors.capture()["front"].rgb.shape, sensors.stats()["front"].retried)
"""


def test_a_child_forked_after_zenoh_starts_its_own_workers_and_leaves_its_parents_alone():
    with process("-c", FORKING) as child:
        output, errors = child.communicate(timeout=300)
    assert output.splitlines() == ["True 0", "True 1", "True", "True", "0 (24, 32, 3) 0"], errors


def test_windows_is_told_to_use_wsl():
    with process("-c", "import sys, typing; sys.platform = 'win32'; import tickcam") as child:
        assert child.communicate(timeout=60)[1].endswith("On Windows, install it inside WSL 2.\n")
