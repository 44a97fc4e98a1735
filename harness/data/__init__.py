"""From data files to items."""
