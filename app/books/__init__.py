"""The books of the whole ledger: closing, checking, repairing and archiving them."""
