"""The command line: one module per command, and the options and console output that they share."""
