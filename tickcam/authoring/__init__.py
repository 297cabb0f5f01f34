"""From a capture to an aligned world: levelling, alignment and collision geometry."""
