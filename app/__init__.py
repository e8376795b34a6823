"""The service: one folder for each feature, on the core in `ledger`."""
