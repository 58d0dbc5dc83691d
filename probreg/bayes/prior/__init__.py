"""The priors alone: draws from them, and the data sets that they imply."""
