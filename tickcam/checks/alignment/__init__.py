"""The alignment check: whether what is seen and what is touched lie together. See docs/alignment.md."""
