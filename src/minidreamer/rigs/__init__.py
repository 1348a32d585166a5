"""Learning beside a plant that cannot wait: the user's process acts, and a child of it learns."""
