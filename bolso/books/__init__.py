"""Commands that close, verify, repair, reconcile and archive the books."""
