"""An admin's corrections: reversals, adjustments, and the list of money in suspense."""
