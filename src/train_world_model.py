"""The same as `minidreamer train`."""

import sys

from minidreamer.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
