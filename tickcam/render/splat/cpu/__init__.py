"""A tile-based rasterizer of Gaussian splats on the CPU. docs/splats-method.md describes its stages."""

from tickcam.render.splat.cpu.backend import CpuSplats

__all__ = ["CpuSplats"]
