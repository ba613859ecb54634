"""Conversion from the units that devices and exports use to the product's own."""

from typing import NamedTuple


class Conversion(NamedTuple):
    """`value * scale + offset` is in `unit`, one of the product's units."""

    scale: float
    offset: float
    unit: str


_SPELLINGS = {
    Conversion(1, 0, "°C"): "°c degc c",
    Conversion(5 / 9, -160 / 9, "°C"): "°f degf f",
    Conversion(1, 0, "Pa"): "pa",
    Conversion(249.089, 0, "Pa"): "inh2o",
    Conversion(1, 0, "kW"): "kw",
    Conversion(1e-3, 0, "kW"): "w",
    Conversion(1, 0, "kg/s"): "kg/s l/s",
    Conversion(1, 0, "1"): "1",
    Conversion(0.01, 0, "1"): "%",
}
_CONVERSIONS = {spelling: conversion for conversion, names in _SPELLINGS.items() for spelling in names.split()}


def conversion(unit: str) -> Conversion | None:
    """How to convert from `unit`, however it is spelt; None if it is unknown."""
    return _CONVERSIONS.get(unit.lower().replace(" ", ""))
