"""Between the core's arrays and users' tables: a fitted model, and what it says in their units."""
