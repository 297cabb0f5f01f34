"""The protocol: messages, cadence and the barrier, free of I/O, and one Zenoh adapter."""
