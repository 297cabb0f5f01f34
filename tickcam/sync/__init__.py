"""The protocol, free of I/O: messages, sample cadence and the capture scheduler."""
