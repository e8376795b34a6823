"""`bolso cluster`: commands for the DBA."""
