"""Sizes past which a table is refused, before memory is spent on it."""

from dcm.errors import InputError

LIMITS = {"bytes": 4 * 10**9, "rows": 20_000_000, "cells": 400_000_000, "features": 1000}


def check_size(**sizes: int) -> None:
    for what, size in sizes.items():
        if size > LIMITS[what]:
            remedy = "Choose some with --features" if what == "features" else "Use a part of it"
            raise InputError(
                f"The table has {size:,} {what}, and the limit is {LIMITS[what]:,}. {remedy}."
            )
