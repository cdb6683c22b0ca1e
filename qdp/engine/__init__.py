"""Building circuits into Programs, and running them with gradients."""
