"""The edge: compilation, precision, devices, threads, checkpoints, progress and files."""
