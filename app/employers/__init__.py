"""What employers do: their accounts, their employees, funding orders, and the benefit program."""
