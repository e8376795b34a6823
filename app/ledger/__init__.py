"""The core that every feature shares: wallets, events, the program and the write path."""
