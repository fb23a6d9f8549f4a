"""Choosing the fastest index for a recall and a size, by trials on a sample."""
