"""Finding plugins, reading their options, and checking what they return."""
