"""Writes Gaussians as the binary PLY of 3DGS, which every viewer reads."""
