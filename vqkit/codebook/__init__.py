"""The codebook: what it holds, its file, and its forms for other tools."""
