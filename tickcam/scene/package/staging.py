"""Makes a package's folder appear atomically: complete, or not at all."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tickcam.errors import InputError


@contextmanager
def staged_folder(folder: str | os.PathLike[str], argument: str) -> Iterator[Path]:
    """Yield a hidden folder to write in, and then rename it to `folder`, which must be new or empty.

    `argument` is what errors call the argument that gave the folder.
    """
    out = Path(os.path.realpath(os.path.expanduser(folder)))
    staging = out.with_name(f".tickcam-build-{uuid.uuid4().hex}") if out.name else out
    try:
        if out.exists() and (not out.is_dir() or any(out.iterdir())):
            raise InputError(
                f"{out} already exists, and nothing is overwritten. Give {argument} a new folder."
            )
        if out == Path.cwd():
            raise InputError(
                f"{out} is the current folder, which cannot be replaced. Give {argument} a new one."
            )
        staging.mkdir(parents=True)
        try:
            yield staging
            staging.rename(out)  # This fails if anything has been put there since.
        finally:
            shutil.rmtree(staging, ignore_errors=True)
    except OSError as error:
        raise InputError(
            f"Cannot write to {out}: {error.strerror or error}. Give {argument} another folder."
        ) from None
