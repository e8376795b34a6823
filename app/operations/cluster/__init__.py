"""What the cluster's tools need to know about the ledger."""
