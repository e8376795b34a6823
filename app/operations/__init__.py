"""What operators ask of a running service: health, metrics and the state of the cluster."""
