"""Pools of render workers: starting and supervising them, and dispatching captures to them."""
