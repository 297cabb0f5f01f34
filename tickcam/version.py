"""The release. Workers whose release differs from the run's are refused."""

__version__ = "0.1.0"
