"""What owns a run: Tune's callback, Train's callback, or a `log_to` block."""
