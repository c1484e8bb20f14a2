"""The Ray Train adapter."""
