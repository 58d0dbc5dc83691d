"""What a field shows of its kind of study. Each finder gives None for a model of another kind."""
