"""Training a user's LightningModule with its own code."""
