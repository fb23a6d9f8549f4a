from vqkit.cli import main

main()
