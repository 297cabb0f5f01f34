"""The lens, the rolling shutter, exposure and noise on a GPU. docs/lenses.md describes how."""
