"""What the draws say: answers, predictions, checks, and how they compare with the fit."""
