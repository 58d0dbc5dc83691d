"""What users hold: thin, typed faces on the records below."""
