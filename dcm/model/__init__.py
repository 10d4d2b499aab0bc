"""The statistical model: its parameters and its one likelihood."""
