"""Rankings, confidence intervals and recommendations, computed from the record without training."""
