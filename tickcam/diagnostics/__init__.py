"""What `tickcam doctor` finds out about the installation, the devices and the back ends."""
