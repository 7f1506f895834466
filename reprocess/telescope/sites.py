"""Telescopes, by the names that headers give them."""

PARKES_NAMES = frozenset({"PARKES", "PKS", "MURRIYANG"})
DISH_DIAMETERS_M = dict.fromkeys(PARKES_NAMES, 64) | {"ASKAP": 12, "GBT": 100, "EFFELSBERG": 100}


def is_parkes(telescope: str) -> bool:
    return telescope.strip().upper() in PARKES_NAMES


def get_dish_diameter_m(telescope: str) -> float:
    """NaN for a telescope that is not listed."""
    return DISH_DIAMETERS_M.get(telescope.strip().upper(), float("nan"))
