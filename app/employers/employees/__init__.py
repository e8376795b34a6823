"""Opens and lists employees' wallets, and serves their cached balances."""
