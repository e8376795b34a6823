"""`bolso load breadth`: every endpoint and command, on a small ledger and on a large one."""
