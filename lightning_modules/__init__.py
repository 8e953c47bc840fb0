"""Networks, losses, metrics and the Lightning modules that train them."""
