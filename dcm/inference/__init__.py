"""What a fitted model says about subjects."""
