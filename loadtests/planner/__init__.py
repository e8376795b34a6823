"""From measured costs to the size of a cluster."""
