"""What an index holds, in memory and in its files."""
