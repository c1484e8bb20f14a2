"""`SummaryWriter`."""
