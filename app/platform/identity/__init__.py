"""Who a caller is (tokens, keys, certificates), and how much of a process it may use."""
