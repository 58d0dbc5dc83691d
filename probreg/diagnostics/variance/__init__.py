"""The verdict on the variance: whether it changes, with what, and by how much."""
