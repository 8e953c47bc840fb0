"""`hazesweep doctor` tests a machine's GPUs with the real training code, with no data and no Ray."""
