"""The inputs and results of a training job, as plain data. Nothing here imports torch."""
