"""What a journal writes to."""
