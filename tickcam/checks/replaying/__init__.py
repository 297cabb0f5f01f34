"""Compares a recording with the same frames rendered now, and with its physics stepped again."""
