from app.platform.ids import IdFormat

CARD = IdFormat("crd_", "card")
