"""Many runs at once: seeds and grids of settings, on local cores or on a Ray cluster."""
