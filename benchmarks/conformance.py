"""The conformance suite on the GPU back ends, as rows of the same table."""

from collections.abc import Iterator

from benchmarks.measure import Row
from tickcam.conformance import check
from tickcam.render.registry import Role, choose


def _row(role: Role, name: str) -> Row:
    work = f"Conformance of `{name}`"
    choice = choose({role: "auto"})[role]
    if choice.name != name:
        return Row(work, "not run", result=choice.reason, target="real hardware", met=False)
    results = check(**{role: choice.backend})
    failed = [result.claim for result in results if not result.ok]
    held = f"{len(results) - len(failed)} of {len(results)} claims hold"
    return Row(
        f"{work} on {choice.backend.hardware}", held, "closed forms", "; ".join(failed), "all", not failed
    )


def rows() -> Iterator[Row]:
    yield _row("mesh", "pyrender")
    yield _row("splat", "gsplat")
