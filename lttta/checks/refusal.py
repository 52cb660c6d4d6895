"""How the check refuses."""

from lttta.errors import InputError, option


def refusal(message: str) -> InputError:
    return InputError(
        f"{message}\nIf the set-up is right, skip this check with {option('model.check', False)}."
    )
