"""Checks that the words around an amount name no unit other than reais.

A note in a header may have only words that are known to be harmless.
"""

import re
import unicodedata
from collections.abc import Container, Iterable, Sequence
from functools import lru_cache

from app.platform.sheets import cells

CURRENCY_COLUMNS = ("moeda", "currency", "currency code", "codigo da moeda")
# These headers name a company's branch more often than a unit of measure.
UNIT_COLUMNS = (
    "unidade",
    "unidade de medida",
    "unid",
    "und",
    "un",
    "unit",
    "medida",
    "tipo de valor",
)
ANOTHER_UNIT = "names another unit, and amounts must be in reais"

_MONTHS = """
    janeiro fevereiro marco abril maio junho julho agosto setembro outubro novembro dezembro
    january february march april may june july august september october november december
"""
_REAIS = ("r$", "brl", "reais", "real")
_HARMLESS = """
    opcional optional obrigatorio obrigatoria required preencher informar somente apenas only
    se houver aplicavel if any nao not non no sem com with numeros numbers
    aderente pat clt cct lei isento tributavel
    mensal mensais monthly mes month quinzena quinzenal competencia periodo ref referencia atual
    valor valores value amount total geral soma bruto liquido gross net final fixo novo new
    credito creditos credit creditar carga recarga pagar pago depositar pedido saldo
    extra adicional complemento complementar bonus natal ferias
    beneficio beneficios benefit vale auxilio cartao card bolso pocket carteira voucher
    flex flexivel
    refeicao alimentacao mobilidade transporte combustivel saude cultura educacao livre vr va vt
    restaurante restaurantes mercado supermercado farmacia home office
    funcionario colaborador empregado employee empresa matriz transacao compra venda
    a ao o as os e de do da dos das em na para por in of for per the to and
"""
_WORDS = {*_HARMLESS.split(), *_MONTHS.split(), *(month[:3] for month in _MONTHS.split())}
_MONTH = "|".join(f"{month}|{month[:3]}" for month in _MONTHS.split())
_PERIOD = re.compile(
    rf"\b(ref\W+|de )?(({_MONTH})(( de |[ /.-]*)(20)?[0-9]{{2}})?"
    r"|(0?[1-9]|1[0-2])(/|[/.-]20)[0-9]{2}|20[0-9]{2}-[01][0-9])\b"
)
# These numbers are dates, places, examples or footnotes. Any other could be a price or a factor.
_HARMLESS_NUMBERS = re.compile(
    r"\b(20[0-9]{2}-[01][0-9](-[0-3][0-9])?|([0-3]?[0-9]/)?[01]?[0-9]/(20)?[0-9]{2}"
    r"|[01][0-9][.-]20[0-9]{2}|20[0-9]{2}|[0-9]{1,2}[ao]"
    rf"|({'|'.join(month[:3] for month in _MONTHS.split())})[a-z]*[ /.-]*(20)?[0-9]{{2}}"
    r"|(centro( de custo)?|cc|filial|loja|lote|grupo|turno) ?[0-9]+"
    r"|(ex|exemplo|example)[.: ]+(r\$ ?)?[0-9.,]+)\b|[(\[][1-9][)\]]"
)
_terms = re.compile(r"r\$|\w+|[^\w\s()\[\]{}.,:;/*+&|!?'\"\u2013\u2014-]").findall
_VALUES = "(valor(es)?|amounts?|values?)"
_MONEY = r"(centavos?|cents|mil(har|hares|hoes)?|thousands|usd|us\$|dolar(es)?|dollars|eur(os?)?)"
_COUNTS = (
    "(passage(m|ns)|dias?( uteis| util| trabalhados?)?|(working )?days?|horas|pontos"
    "|unidades|unid|und?)"
)
# On their own, these words may name a benefit, and not a unit.
_VOUCHERS = "(vales?|tickets?|tiquetes?|bilhetes?|refeic(ao|oes)|conduc(ao|oes))"
# These phrases state a unit, whatever text is around them.
_states_a_unit = re.compile(
    rf"\b({_VALUES}( \w+)? (em|in) (r\$ )?({_MONEY}|dias(?! uteis)|days)"
    rf"|em {_MONEY} de rea(l|is)|r\$ ?mil(hares|hoes)?)(?!\w)"
).search
# These state a unit only as a whole phrase, since names and sentences use the same words.
_is_a_unit = re.compile(
    rf"((obs|nota|todos|os) )*({_VALUES} ((expressos|informados|sao|estao|d[eo] v[art]) )?)?"
    rf"((em|in) )?(r\$ )?({_MONEY}( de)?( reais)?|x ?1 ?000|(?<=\$ )000|%|percentual"
    rf"|diari[oa]s?|unitari[oa]s?|daily( {_VALUES})?|{_COUNTS}|(em|por|per) ({_COUNTS}|{_VOUCHERS})"
    rf"|(quantidades?|qtde?|quantity|qty)( de| of)?( {_COUNTS}| {_VOUCHERS}| viagens| v[art])?"
    rf"|(no?|numero|number) (de|of) ({_COUNTS}|{_VOUCHERS}))( (no|do|por) mes| por dia| em r\$)?"
).fullmatch
_phrases = re.compile(r"[()\[\]|;,\u2013\u2014]|\s-\s|\.\s").split


def _plain(written: str) -> str:
    """Removes case, accents, invisible characters and emoji."""
    letters = unicodedata.normalize("NFKD", written.casefold())
    return "".join(c for c in letters if unicodedata.category(c) not in ("Mn", "Cf", "So"))


def check_note(title: str, names: Iterable[str] = (), in_centavos: bool = False) -> None:
    """Refuses a header with an unknown word in its note. The words of `names` are allowed too.

    Symbols outside the brackets are checked as well, because `cells.words` drops them.
    """
    plain = _plain(title)
    known = _WORDS | {term for name in names for term in _terms(_plain(name))}
    # "Com centavos" (with centavos) describes amounts in reais.
    known = known - {"com", "sem", "with"} | {"centavos"} if in_centavos else known | {*_REAIS}
    notes = _HARMLESS_NUMBERS.sub(" ", " ".join(cells.NOTE.findall(plain)))
    signs = re.sub(r"r\$|[a-z0-9_]", " ", cells.NOTE.sub(" ", plain))
    if unknown := [term for term in _terms(f"{notes} {signs}") if term not in known]:
        term = "a number" if re.search("[0-9]", unknown[0]) else f'"{unknown[0][:30]}"'
        unit = "centavos" if in_centavos else "reais"
        raise ValueError(f"has {term}, which may mean another unit: remove it if these are {unit}")


def without_period(title: str) -> str:
    """Normalizes a header without its month: "VR Maio/2027" becomes "vr"."""
    return cells.words(_PERIOD.sub(" ", _plain(title)))


@lru_cache(maxsize=1_000)
def _wording(cell: cells.Cell, in_centavos: bool) -> str:
    plain = _HARMLESS_NUMBERS.sub(" ", _PERIOD.sub(" ", _plain(cells.text(cell))))
    return re.sub("centavos?|cents", "reais", plain) if in_centavos else plain


def _bare(phrase: str) -> str:
    return " ".join(re.findall(r"[\w$%]+", phrase))


def naming_another_unit(
    remark: Sequence[cells.Cell], headings: Container[int], is_labels: bool, in_centavos: bool
) -> int | None:
    """Returns the column in which a title or footer names another unit, if there is one.

    This is free text, so only unmistakable phrases count. One word is enough in the columns of
    `headings`, which hold amounts. Elsewhere, "Dias" or "Euro" may be a name. `is_labels` says that
    the row has numbers below it, so its words describe those numbers.
    """
    for column in reversed([column for column, cell in enumerate(remark) if cell != ""]):
        wording = _wording(remark[column], in_centavos)
        if _states_a_unit(wording):
            return column
        for phrase in map(_bare, reversed(_phrases(wording))):
            is_plain = " " in phrase or phrase in ("centavos", "usd")
            is_heading = column in headings and phrase == _bare(wording)
            if not is_labels and (is_plain or is_heading) and _is_a_unit(phrase):
                return column
            # What stands before a number is its label, as in "Dias úteis: 22".
            is_labels |= bool(re.search("[0-9]", phrase))
    return None


@lru_cache(maxsize=1_000)
def check_unit(cell: cells.Cell, in_centavos: bool) -> None:
    unit = _bare(_wording(cell, in_centavos))
    if _is_a_unit(unit) or re.fullmatch(_VOUCHERS, unit):
        raise ValueError(ANOTHER_UNIT)


def check_currency(cell: cells.Cell) -> None:
    # 986 is the real's number in ISO 4217.
    if cells.text(cell).casefold() not in ("", "986", "real brasileiro", *_REAIS):
        raise ValueError("is another currency, and amounts must be in reais")
