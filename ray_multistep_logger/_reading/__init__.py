"""Stored curves, read back."""
