"""Distances between rows and centers: exact, or fast where that is precise enough."""
