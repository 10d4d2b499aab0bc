"""What a user may ask for, and its checks. Nothing here imports pandas or JAX."""
