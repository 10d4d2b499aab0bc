"""The papers' experiments and our own studies. Each module is one command."""
