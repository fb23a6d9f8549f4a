from vqkit.cli import run

run()
