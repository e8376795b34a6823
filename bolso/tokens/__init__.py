"""Commands for tokens and signing keys."""
