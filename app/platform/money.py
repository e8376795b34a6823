"""Amounts of money. Inside Bolso, an amount is always a whole number of centavos."""

MAX_AMOUNT = 10**13


def reais(amount: int) -> str:
    """Formats centavos as Brazilians write money: 123456 becomes R$ 1.234,56."""
    written = f"{abs(amount) // 100:_}".replace("_", ".")
    return f"{'-' * (amount < 0)}R$ {written},{abs(amount) % 100:02}"
