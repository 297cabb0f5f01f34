"""The recording format, and its reader. `bridges.mcap` writes recordings, and `replay` renders them again."""
