"""Find the columns and interactions that --covariates names. No text is ever run as code."""

__lazy_modules__ = ["formulaic.errors", "formulaic.parser"]

import re
from collections.abc import Collection, Sequence

from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser

from dcm.errors import InputError
from dcm.tables.names import match, require, require_all

FLAG = "--covariates"
_OPERATOR = "[*:+(`{]"  # with none of these, an unknown name is a slip and not a formula


def find_covariates(
    items: Sequence[str], names: Collection[str]
) -> tuple[list[str], list[list[str]]]:
    """The columns in order of mention, and those of each interaction."""
    formulas = [x for x in items if re.search(_OPERATOR, x) and not match(x, names)]
    require_all([x for x in items if x not in formulas], names, FLAG)
    terms = [
        list(dict.fromkeys(require(name, names, FLAG) for name in term))
        for item in items
        for term in (_parse(item) if item in formulas else [[item]])
    ]
    interactions: dict[frozenset[str], list[str]] = {}
    for term in sorted(terms, key=len):
        if len(term) > 1:
            interactions.setdefault(frozenset(term), term)
    return list(dict.fromkeys(x for term in terms for x in term)), list(interactions.values())


def _parse(text: str) -> list[list[str]]:
    flags = DefaultFormulaParser.FeatureFlags.NONE  # no ~ or |
    try:
        terms = DefaultFormulaParser(include_intercept=False, feature_flags=flags).get_terms(text)
        factors = [term.factors for term in terms.root]
    except (FormulaicError, LookupError, SyntaxError, ValueError, AttributeError):
        factors = []
    if not factors:
        raise InputError(
            f"{FLAG} names {text}, which is neither a column nor a formula such as CEP*male. "
            "In a formula, put a name with spaces or signs between backticks: `CD4+`*male."
        )
    for factor in (x for term in factors for x in term if x.eval_method.value != "lookup"):
        raise InputError(
            f"{FLAG} takes columns and their interactions, but no function or number such as "
            f"{factor.expr}. Add it to the table as a column."
        )
    return [[factor.expr for factor in term] for term in factors]
