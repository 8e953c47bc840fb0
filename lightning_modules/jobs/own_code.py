"""The parts of a user's LightningModule. A stage's `part` tells the record whose code trained it."""

OWN_RECIPE = "own_recipe"
"""The module has a `training_step` and a `configure_optimizers`."""
OWN_STEP = "own_step"
"""The module has a `training_step`, and the sweep file sets its optimiser and schedule."""
OWN_PARTS = (OWN_RECIPE, OWN_STEP)
