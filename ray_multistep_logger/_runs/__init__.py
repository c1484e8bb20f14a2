"""The writing side of a run, put together for Tune, Train and `log_to`."""
