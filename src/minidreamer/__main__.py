from minidreamer.cli import main

main()
