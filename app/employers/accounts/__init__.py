"""Creates employers, and records the money that they deposit."""
