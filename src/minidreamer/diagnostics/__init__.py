"""Seeing where a world model is wrong: reports, videos and comparisons of runs."""
