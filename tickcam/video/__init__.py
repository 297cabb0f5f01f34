"""Preview videos of a rig's samples: a contact sheet of all sensors, encoded as H.264."""
