"""The sink that writes recordings. Their format and their reader are in `tickcam.recording`."""
