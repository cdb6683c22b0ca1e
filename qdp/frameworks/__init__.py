"""An adapter for each framework (see engine/framework.py). Each is imported when first used."""
