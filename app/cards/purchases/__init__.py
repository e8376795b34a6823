"""Card messages: authorizations, and the captures, reversals and refunds that follow them."""
