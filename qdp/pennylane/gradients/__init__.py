"""Which gradients can be trusted, where PennyLane's own code takes part in them."""
