"""`system_metrics`: what a trial, rank or `log_to` block uses of its machine."""
