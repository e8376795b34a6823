"""The web console: static pages that show the cluster and look up wallets."""
