"""The same as `minidreamer evaluate`."""

import sys

from minidreamer.cli import main

if __name__ == "__main__":
    main(["evaluate", *sys.argv[1:]])
