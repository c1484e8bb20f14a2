"""Bytes to disks and object stores, whatever they mean."""
