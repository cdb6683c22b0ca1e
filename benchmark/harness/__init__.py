"""What the benchmark scripts share. Importing it loads nothing."""
