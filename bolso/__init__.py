"""The `bolso` command."""
