"""`cluster`, `train` and `inspect`."""
