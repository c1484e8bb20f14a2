"""Judges the rules of `alerts`, and tells the user. The hosts end the runs."""
