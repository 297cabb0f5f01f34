"""The replay check: renders a recording again, steps its physics again, and compares both with the file."""
