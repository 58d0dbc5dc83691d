"""The MM estimate (Yohai 1987): an S estimate for its breakdown, then an M step for efficiency."""
