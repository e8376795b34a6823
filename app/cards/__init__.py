"""Cards, and what cardholders do with them."""
