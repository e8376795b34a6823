from typing import Annotated, Literal, NotRequired

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, with_config
from typing_extensions import TypedDict

from app.employers.fields import Cpf
from app.employers.funding.ids import OrderId
from app.platform.fields import Amount, Body, Centavos, ExternalId, Pocket, Timestamp, WalletId

MAX_ITEMS = 100_000


# This is a dict because a model takes several times the memory, and an order has many items.
@with_config(ConfigDict(extra="forbid"))
class Item(TypedDict):
    """One credit, to the employee with this `wallet_id` or this `cpf`."""

    wallet_id: NotRequired[WalletId | None]
    cpf: NotRequired[Cpf | None]
    pocket: Pocket
    amount: Amount


def _names_one_employee(item: Item) -> Item:
    if (item.get("wallet_id") is None) == (item.get("cpf") is None):
        raise ValueError("give either wallet_id or cpf")
    item.pop("wallet_id" if item.get("cpf") else "cpf", None)  # type: ignore[misc]
    return item


CheckedItem = Annotated[Item, AfterValidator(_names_one_employee)]


class NewOrder(Body):
    external_id: ExternalId
    items: list[CheckedItem] = Field(
        min_length=1,
        max_length=MAX_ITEMS,
        examples=[[{"cpf": "529.982.247-25", "pocket": "meal", "amount": 80000}]],
    )


class OrderAccepted(BaseModel):
    id: OrderId
    status: Literal["pending", "completed"] = Field(examples=["pending"])
    total: Centavos


class DryRun(BaseModel):
    """The real run would be accepted. If it would be refused, so is the dry run."""

    total: Centavos
    pockets: dict[Pocket, Centavos] = Field(examples=[{"meal": 3590}])
    employees: int = Field(examples=[1])
    credits: int = Field(examples=[1])
    available: Centavos = Field(description="The employer's prefunded centavos.")
    digest: str = Field(
        description="The same for any file with the same credits.", examples=["5d1c" * 16]
    )
    replayed: bool = Field(
        False,
        description="The id already has this order, so the real run would credit nobody again.",
        examples=[False],
    )


class Order(OrderAccepted):
    credited: Centavos = Field(description="Centavos of the total that have reached wallets.")
    external_id: str = Field(examples=["req-0001"])
    created_at: Timestamp
