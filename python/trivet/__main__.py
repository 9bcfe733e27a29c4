"""`python -m trivet` is the `trivet` command, which the package holds."""

import os
import signal
import sys
from pathlib import Path

from trivet import Error, _shim


def main() -> None:
    arguments = sys.argv[1:]
    try:
        if arguments == ["shim", "--install"]:
            print(_shim.install())
        elif arguments == ["shim", "--uninstall"]:
            print(_shim.uninstall())
        else:
            signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, which the command would inherit.
            os.execv(Path(__file__).parent / "bin" / "trivet", ["trivet", *arguments])
    except (Error, OSError) as error:
        sys.exit(f"trivet: {error}")


if __name__ == "__main__":
    main()
