"""What merchants are owed and paid, and the check of a processor's clearing file."""
