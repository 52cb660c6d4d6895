"""The order in which people expect names."""

import os
import re
import unicodedata


def natural_key(name: str) -> str:
    """Sorts img2 before IMG10, and otherwise alike on every system."""
    stem, suffix = os.path.splitext(unicodedata.normalize("NFKD", name).casefold())
    numbered = re.sub(r"0*([0-9]+)", lambda number: f"0{chr(len(number[1]))}{number[1]}", stem)
    return f"{numbered}\0{suffix}\0{name}"
