"""What a training job is told and what it reports, as plain data. Nothing here imports torch."""
