"""Why a request can be declined."""

from app.ledger.commands import Answer
from app.problems import RefusedError

DECLINES = {
    code: RefusedError(422, code, detail, response_code=response_code)
    for code, response_code, detail in [
        ("insufficient_funds", "51", "The pockets that may pay here hold too little."),
        ("unknown_card", "14", "No wallet has this card."),
        ("card_blocked", "62", "The card is blocked."),
        ("card_cancelled", "46", "The card is cancelled."),
    ]
}
DECLINED = {code: Answer.refusing(refusal) for code, refusal in DECLINES.items()}
