"""Prints the suite's results. Exits with 0 on a pass, 1 on a fail, 2 on bad input, 3 if it cannot run."""

import argparse
import sys
from collections.abc import Sequence

from rich.console import Console
from rich.table import Column, Table

from tickcam.conformance.suite import check
from tickcam.errors import InputError, TickcamError


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="python -m tickcam.conformance", description="Compare back ends with closed forms."
    )
    parser.add_argument("--mesh", metavar="NAME", help="the mesh back end to check")
    parser.add_argument("--splat", metavar="NAME", help="the splat back end to check")
    options = parser.parse_args(arguments)
    try:
        results = check(mesh=options.mesh, splat=options.splat)
    except TickcamError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 3

    console = Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 130)
    numbers = (Column(title, justify="right") for title in ("Error", "Limit"))
    table = Table("", "Back end", "Topic", "Claim", *numbers, "", box=None)
    for each in results:
        subject = "both" if each.role == "pipeline" else f"{each.role}={getattr(options, each.role)}"
        what = subject, each.topic, each.claim
        measured = f"{each.error:.2g}", f"{each.limit:g}", each.unit
        table.add_row("ok" if each.ok else "FAIL", *what, *measured, style=None if each.ok else "bold red")
    console.print(table)
    for each in results:
        if each.problem:
            console.print(f"{each.claim}: {each.problem}", soft_wrap=True)
    passed = sum(each.ok for each in results)
    console.print(f"{passed} of {len(results)} claims hold.")
    return int(passed < len(results))


if __name__ == "__main__":
    sys.exit(main())
