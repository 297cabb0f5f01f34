"""`auto` takes a GPU's back ends only once they have passed the suite in a child, and remembers that."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import trial_backends
from tickcam.machine import cache_dir
from tickcam.render import registry
from tickcam.render.startup import verdicts
from tickcam.render.startup.progress import ProgressPipe

SECOND_CLAIM = "A placed Gaussian has its shape and colour"


@pytest.fixture
def checks(tmp_path, monkeypatch):
    """Make two plug-ins the GPU's back ends. Return a function that counts the children that opened one."""
    trial_backends.install(tmp_path)
    log = tmp_path / "openings"
    log.touch()
    (tmp_path / "kernels").symlink_to(cache_dir() / "kernels")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("TICKCAM_CACHE", str(tmp_path))
    monkeypatch.setenv("TRIAL_LOG", str(log))
    monkeypatch.setattr(registry, "ON_GPU", {"mesh": "meshes", "splat": "splats"})
    monkeypatch.setattr(registry, "_describe_gpu", lambda role, gpu_index: "a GPU, driver 1")
    return lambda: len(set(log.read_text().split()) - {str(os.getpid())})


def auto_splats():
    backends = registry.Backends("cpu", "auto")
    return backends.names[1], backends.notice


def test_workers_check_once_and_again_only_for_another_driver_or_version(checks, monkeypatch):
    with ThreadPoolExecutor() as threads:
        starts = [threads.submit(auto_splats) for _ in range(2)]
    assert [start.result() for start in starts] == [("splats", "")] * 2
    monkeypatch.setenv("TRIAL_FAULT", "memory")
    verdicts.forget_failures()
    assert auto_splats() == ("splats", "") and checks() == 1

    monkeypatch.setattr(verdicts, "_run_suite", lambda *_: "It was checked again.")
    for module, name, changed in [
        (registry, "_describe_gpu", lambda role, gpu_index: "a GPU, driver 2"),
        (verdicts.metadata, "version", lambda package: "99"),
        (verdicts, "_source_digest", lambda: "other code"),
    ]:
        with monkeypatch.context() as patch:
            patch.setattr(module, name, changed)
            assert "checked again" in auto_splats()[1]
    assert auto_splats() == ("splats", "")


@pytest.mark.parametrize(("fault", "said"), [("wrong", "The error is"), ("crash", "Segmentation fault")])
def test_a_failure_falls_back_names_its_claim_and_is_remembered(checks, monkeypatch, fault, said):
    monkeypatch.setenv("TRIAL_FAULT", fault)
    name, notice = auto_splats()
    assert name == "cpu" and SECOND_CLAIM in notice and said in notice
    assert auto_splats() == (name, notice) and checks() == 1
    assert registry.Backends("cpu", "splats").names == ("cpu", "splats")  # By name it is never checked.

    verdicts.forget_failures()
    monkeypatch.setattr(verdicts, "_run_suite", lambda *_: None)
    assert auto_splats() == ("splats", "")


def test_a_hang_falls_back_and_names_its_claim(checks, monkeypatch):
    take = ProgressPipe.take
    steps = [verdicts.StartupStep("starting")]

    def silent_only_in_the_second_claim(pipe):
        if step := take(pipe):
            steps.append(step)
        return step if steps[-1].item == SECOND_CLAIM else steps[-1]

    monkeypatch.setenv("TRIAL_FAULT", "hang")
    monkeypatch.setattr(ProgressPipe, "take", silent_only_in_the_second_claim)
    monkeypatch.setattr(verdicts, "SILENCE_S_MAX", 0.3)
    name, notice = auto_splats()
    assert name == "cpu" and SECOND_CLAIM in notice and "no progress for 0.3 s" in notice


@pytest.mark.parametrize(("fault", "said"), [("no compiler", "no compiler"), ("memory", "GPU is full")])
def test_what_may_pass_tomorrow_is_not_remembered(checks, monkeypatch, fault, said):
    monkeypatch.setenv("TRIAL_FAULT", fault)
    name, notice = auto_splats()
    assert name == "cpu" and said in notice
    assert not list(cache_dir().glob("conformance/*.json"))


def test_two_that_pass_alone_and_fail_together_both_fall_back(checks, monkeypatch):
    run_suite = verdicts._run_suite
    monkeypatch.setattr(
        verdicts, "_run_suite", lambda names, n: run_suite(names, n) if len(names) > 1 else None
    )
    monkeypatch.setenv("TRIAL_FAULT", "pair")
    backends = registry.Backends()
    assert backends.names == ("cpu", "cpu") and "A shadow takes its lamp's light" in backends.notice
    assert registry.Backends("auto", "cpu").names == ("meshes", "cpu")
    assert registry.Backends("meshes", "auto").names == ("meshes", "cpu")
