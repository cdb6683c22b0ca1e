"""From a Program to its Plans: fused, cut into passes, and written out as tables."""
