"""The physics side: from MuJoCo to manifests and frames, and back to samples."""
