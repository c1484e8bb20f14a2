"""Getting each batch from a training process to the writer, exactly once. Ray core only."""
