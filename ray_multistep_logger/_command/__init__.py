"""The command `multistep`."""
