"""What a cardholder reads: a wallet's balances, statement and events."""
