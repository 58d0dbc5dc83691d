"""The textbook PyMC model, for users to extend."""
