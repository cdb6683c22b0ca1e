"""Published kinds of model, each in plain PennyLane. benchmark_models.py runs them."""
