"""`Batch`: many environments of one model, from arrays of their states."""
