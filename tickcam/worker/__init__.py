"""The render worker: its process, request loop, scene cache and asset fetch."""
