"""A cache of a file's content misses exactly when the file has changed."""

import pytest

from tests.support.overwriting import overwrite_unnoticed
from tickcam.file_changes import cache_until_changed, file_fingerprint


def test_a_file_is_read_again_only_after_a_write_or_with_other_arguments(tmp_path):
    encodings = []

    @cache_until_changed(entries_max=4)
    def read(path, encoding):
        encodings.append(encoding)
        return path.read_text(encoding)

    path = tmp_path / "file"
    path.write_text("old")
    assert [read(path, "ascii"), read(path, "ascii"), read(path, "utf-8")] == ["old"] * 3
    assert encodings == ["ascii", "utf-8"]
    overwrite_unnoticed(path, b"new")
    assert read(path, "ascii") == "new"
    path.unlink()
    with pytest.raises(FileNotFoundError):
        read(path, "ascii")


def test_a_missing_file_never_has_the_same_fingerprint_twice(tmp_path):
    assert file_fingerprint(tmp_path / "missing") != file_fingerprint(tmp_path / "missing")
