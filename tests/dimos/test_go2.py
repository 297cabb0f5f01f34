"""`dimos run tickcam.go2`, under real DimOS."""

import os
from pathlib import Path

from tests.support.real_dimos import dimos_host
from tests.support.sims import ROOT, eventually


def test_the_scenarios_of_the_example_pass(tmp_path):
    """Each takes up to a minute. TICKCAM_SCENARIOS chooses them as pytest's -k does: "test" is all."""
    chosen = os.environ.get("TICKCAM_SCENARIOS", "replans")
    with dimos_host(tmp_path) as host:
        command = ("pytest", "-p", "no:cacheprovider", ROOT / "examples/dimos", "-k", chosen)
        status, output = host.run(*command, timeout_s=3600)
        assert status == 0, output
        eventually(lambda: not host.processes())


def test_it_has_the_ports_and_frames_of_a_go2_and_leaves_no_process_when_killed(tmp_path):
    with dimos_host(tmp_path) as host:
        host.environment["TMPDIR"] = str(tmp_path)
        status, output = host.run("python", Path(__file__).with_name("go2_program.py"), timeout_s=1200)
        assert status == 0, output
        eventually(lambda: not host.processes())
