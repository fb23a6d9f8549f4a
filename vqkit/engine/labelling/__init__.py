"""Giving every row of a large input a center."""
