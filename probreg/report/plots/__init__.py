"""What each plot shows, and how it is drawn."""
