"""Sends a run's points to a `Tracker`: thinned, in order, and again after a failure."""
