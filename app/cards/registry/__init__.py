"""Which cards exist, which wallet each belongs to, and whether it is blocked."""
