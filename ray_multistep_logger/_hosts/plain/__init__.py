"""`log_to`, the host of a script and of its plain Ray actors and tasks."""
