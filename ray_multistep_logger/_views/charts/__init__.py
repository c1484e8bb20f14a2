"""What is drawn of stored curves, and drawing it with matplotlib or plotly."""
