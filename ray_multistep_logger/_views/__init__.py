"""What a person looks at: charts, the command and the TensorBoard tab."""
