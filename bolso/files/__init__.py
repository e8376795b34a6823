"""Commands that upload an employer's spreadsheets."""
