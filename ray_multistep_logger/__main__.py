"""`python -m ray_multistep_logger` is the command `multistep`."""

from ._command.main import main

if __name__ == "__main__":
    main()
