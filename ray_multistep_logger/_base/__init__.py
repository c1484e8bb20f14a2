"""What every stage of a point's way speaks: limits, messages, checks and summaries."""
