"""From prompts to cached replies. Nothing here knows of items or options."""
