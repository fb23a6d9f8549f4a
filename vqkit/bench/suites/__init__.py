"""One benchmark suite a file. Each has `run(settings, report)`."""
