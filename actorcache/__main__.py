from actorcache.cli import main

main()
