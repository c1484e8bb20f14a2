"""The Ray Tune adapter."""
