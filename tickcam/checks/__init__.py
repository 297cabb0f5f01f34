"""Checks that a user can run on a rig, from the command line or from pytest."""
