"""The timing check: the rate, jitter, gaps, order and skew of sample streams. See docs/check-timing.md."""
