"""`hazesweep doctor`: trying a machine's GPUs on the real training path, with no data and no Ray."""
