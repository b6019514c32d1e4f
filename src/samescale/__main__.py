"""The command's entry point. Imports are deferred until KeyboardInterrupt can be caught."""

import sys


def run() -> None:
    try:
        from samescale.cli import main

        main(prog_name="samescale")
    except KeyboardInterrupt:
        sys.stderr.write("Interrupted.\n")
        sys.exit(130)


if __name__ == "__main__":
    run()
