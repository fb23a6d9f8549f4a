"""A codebook in the forms that other tools take, one target a file."""
