"""Rigid transforms, pose interpolation, colour spaces and colour maps."""
