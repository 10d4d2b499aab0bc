"""The verbs, a file for each: from checked tables, through the core, to the user's units."""
