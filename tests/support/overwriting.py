"""Changes a file as `cp -p` and `rsync -t` can."""

import os


def overwrite_unnoticed(path, content):
    """Write other content, and keep the file's inode, size and modification time."""
    before = os.stat(path)
    assert len(content) == before.st_size and content != path.read_bytes()
    path.write_bytes(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
