"""How messages travel between runs and workers: in memory, by local IPC or by Zenoh."""
