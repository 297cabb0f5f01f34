"""The conformance suite on this machine's GPU back ends, and whether `auto` takes them."""

from collections.abc import Iterator, Sequence

from benchmarks.gpu import Setup
from benchmarks.measure import Row
from tickcam.conformance import Result, check
from tickcam.errors import BackendError
from tickcam.render import devices
from tickcam.render.registry import ROLES, choose


def _row(name: str, role: str, results: Sequence[Result]) -> Row:
    own = [result for result in results if result.role == role]
    failed = [
        f"{each.claim} ({each.problem or f'{each.error:.3g} {each.unit}'})" for each in own if not each.ok
    ]
    held = f"{len(own) - len(failed)} of {len(own)} claims hold"
    met = bool(own) and not failed
    return Row(f"Conformance of {name}", held, "closed forms", "; ".join(failed), "all", met)


def mesh_rows(setup: Setup) -> Iterator[Row]:
    """They need nothing of gsplat."""
    try:
        yield Row("OpenGL's device", devices.describe_opengl(0), target="a GPU", met=True)
    except BackendError as error:
        yield Row("OpenGL's device", "none", result=str(error), target="a GPU", met=False)
    yield _row(setup.mesh, "mesh", check(mesh=setup.mesh))


def pipeline_rows(setup: Setup) -> Iterator[Row]:
    results = check(**setup.backends)
    yield _row(setup.splat, "splat", results)
    yield _row("the GPU pipeline", "pipeline", results)


def auto_rows(setup: Setup) -> Iterator[Row]:
    for role, choice in choose(dict.fromkeys(ROLES, "auto")).items():
        wanted = setup.backends[role]
        met = choice.name == wanted
        yield Row(f'What {role}="auto" takes', choice.name, result=choice.reason, target=wanted, met=met)
