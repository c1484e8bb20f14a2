"""Judges the rules of `alerts`, and tells the user. `_tune` and `_train` end the runs."""
