"""`bolso events`: commands for the delivery of events."""
