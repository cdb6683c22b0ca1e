"""What released versions stored and offered. Each folder is written once, by `write.py`."""
