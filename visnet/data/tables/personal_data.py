"""Detects columns that identify people, whose values would be saved in a model as categories."""

import importlib
import pkgutil
import re
from collections.abc import Iterable
from functools import cache

import polars as pl

from visnet.data.categories import BOOLEAN_WORDS

_PERSON = (
    "patient|person|customer|client|user|student|pupil|employee|member|participant|respondent|applicant"
    "|passenger|player|author|owner|doctor|physician|surgeon|nurse|teacher|manager|salesperson|donor"
)
_TRANSLATED_NAME = (
    "(nach|vor|familien|zu)name|(achter|voor)?naam|prénom|prenom|nom de famille|apellidos?|cognome|sobrenome"
    "|(efter|för)namn|(efter|etter|for)navn|(suku|etu)nimi|nazwisko|imię|příjmení|soyad[ıi]?|фамилия|имя|фио"
    "|姓名|氏名|성명"
)
PERSONAL_HEADING = re.compile(
    rf" ((first|last|full|given|family|middle|maiden|nick|sur|fore|contact|[fl]|{_PERSON}) ?names?"
    rf"|{_TRANSLATED_NAME}"
    r"|e ?mail( address)?|((tele)?phone|passport)( number| no)?|mobile (number|no)|ssn|iban|mrn) $"
    rf"|^ (names?|nom|nome|nombre|({_PERSON})( code| number| no| ref)?) $"
)
_POSSIBLY_PERSONAL_HEADING = re.compile(
    rf" ({_PERSON}|subject|who|by|agent|rep|staff|worker|operator|rater|judge|driver|speaker|assignee|child) "
)
_ADDRESS_HEADING = re.compile(r" address( line)?( \d)? $")
_CONTACT_VALUE = (
    r"[\w.+-]+@[\w-]+\.\w|^\+\d[\d ()-]{7,}$|^\(?\d{3}\)?[ -]\d{2,3}-\d{4}$|^(\d{1,3}\.){3}\d{1,3}$"
)
_FULL_NAME_VALUE = r"^\p{Lu}[\p{L}'’-]*\p{Ll},? (\p{Lu}\.? )?\p{Lu}[\p{L}'’-]*\p{Ll}$"
_PLACE_PREFIXES = frozenset({"north", "south", "east", "west", "san", "santa", "saint"})


def identifies_people(heading: str, values: pl.Series) -> bool:
    """`heading` is a result of `normalize_words`, and `values` are a text column's distinct values."""
    if values.str.to_lowercase().is_in([*BOOLEAN_WORDS]).any():
        return False
    if (
        PERSONAL_HEADING.search(heading)
        or (_ADDRESS_HEADING.search(heading) and values.str.contains(" ").any())
        or 2 * values.str.contains(_CONTACT_VALUE).sum() > len(values)
    ):
        return True
    if values.str.contains(_FULL_NAME_VALUE).sum() >= 0.9 * len(values):
        return len(values) >= 10 or _have_given_names(values)
    return bool(_POSSIBLY_PERSONAL_HEADING.search(heading)) and _have_given_names(values)


def _have_given_names(values: Iterable[str]) -> bool:
    """Whether at least half of `values` start with a given name, or have one after a comma."""
    words = [value.rpartition(",")[2].strip().partition(" ")[0].casefold() for value in values]
    return 2 * sum(word in _load_given_names() for word in words) >= max(len(words), 1)


@cache
def _load_given_names() -> frozenset[str]:
    from faker.providers import person

    providers = (
        importlib.import_module(f"{person.__name__}.{locale.name}").Provider
        for locale in pkgutil.iter_modules(person.__path__)
    )
    # One locale computes its list in a property, from those of others.
    lists = (each.first_names for each in providers if isinstance(each.first_names, Iterable))
    return frozenset(name.casefold() for names in lists for name in names) - _PLACE_PREFIXES
