from coldaisle.cli import main

main()
