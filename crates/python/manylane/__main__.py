"""The `manylane` command."""

import signal
import sys

from . import _native


def main() -> int:
    # Python's own handler would not run until the command had finished.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _native.command(["manylane", *sys.argv[1:]], _native.__file__)


if __name__ == "__main__":
    sys.exit(main())
