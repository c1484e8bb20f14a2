"""What each point means for its curve. No Ray, no protobuf."""
