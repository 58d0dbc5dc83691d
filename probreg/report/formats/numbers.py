"""Numbers as text, with significant digits at any magnitude."""

import math
from decimal import Context

import numpy as np

SUPERSCRIPTS = "⁰¹²³⁴⁵⁶⁷⁸⁹⁻"
SUBSCRIPTS = "₀₁₂₃₄₅₆₇₈₉₋"


def significant(value: float, digits: int = 4) -> str:
    """Write at least `digits` significant digits: 1235, 0.4852, 3.000e-07."""
    if math.isnan(value) or math.isinf(value) or value == 0:
        return "0" if value == 0 else str(float(value)).replace("nan", "NaN")
    exponent = Context(prec=digits).create_decimal_from_float(float(value)).adjusted()
    if -4 <= exponent < max(digits, 7):
        return f"{value:.{max(digits - 1 - exponent, 0)}f}"
    return f"{value:.{digits - 1}e}"


def digits_for(value: float, std_error: float, least: int = 4) -> int:
    """Give enough digits to show a value down to the second digit of its standard error."""
    if not (value and std_error > 0 and math.isfinite(value / std_error)):
        return least
    decades = math.floor(math.log10(abs(value))) - math.floor(math.log10(std_error))
    return min(max(least, decades + 2), 15)


def decimals_for(width: float) -> int:
    """Give the decimals that show an interval's width to two digits."""
    return max(1 - math.floor(math.log10(width)), 0) if 0 < width < math.inf else 2


def p_value(p: float) -> str:
    if p < 1e-300:
        return "<1e-300"
    if math.isnan(p):
        return "NaN"
    if p < 0.001:
        return f"{p:.1e}"
    return f"{p:.3f}" if p >= 0.01 else f"{p:.4f}"


def p_text(p: float) -> str:
    return "p < 1e-300" if p < 1e-300 else f"p = {p_value(p)}"


def level(alpha: float) -> str:
    """Write an interval's level: 95%."""
    return f"{100 * (1 - alpha):.6g}%"


def cell(value: object, column: str, std_error: float = math.nan, digits: int = 0) -> str:
    """Write one cell of a table, in the form that our own name for its column calls for."""
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, int | np.integer):
        return f"{value:,}"
    if not isinstance(value, float):
        return "" if value is None else str(value)
    if math.isnan(value):
        return ""
    if column.endswith("p_value"):
        return p_value(value)
    if column.endswith(("df", "df_denom")) or column in ("ess_bulk", "nobs"):
        return f"{value:,.0f}" if value >= 100 or value.is_integer() else f"{value:.1f}"
    if column == "r_hat":
        return f"{value:.3f}"
    if column in ("shift", "sd_ratio"):
        return f"{value:z.2f}"
    return significant(value, max(digits, digits_for(value, std_error)))


def superscript(number: int) -> str:
    return str(number).translate(str.maketrans("0123456789-", SUPERSCRIPTS))


def subscript(number: int) -> str:
    return str(number).translate(str.maketrans("0123456789-", SUBSCRIPTS))
