"""PennyLane's gates, templates and channels, as the core's nodes."""
