"""Writing and reading TensorBoard's event files. No Ray."""
