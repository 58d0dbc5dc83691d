"""Every sentence, table and plot, made from records."""
