"""The slow first start of a GPU back end: child processes, locks, progress and remembered verdicts."""
