"""The worker: the camera pipeline, ray casting and the back ends."""
