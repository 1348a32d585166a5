"""The training loop and everything that it keeps on disk."""
