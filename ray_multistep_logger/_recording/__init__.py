"""Checking and buffering what training code logs. No Ray."""
