from vpack.cli import main

main()
