"""Renders a recording again, from its frames or from its physics states."""
