"""Measuring recall against true neighbors, and tuning a search to reach it."""
