"""Optional packages."""

from importlib.util import find_spec

from data_shards.errors import InputError


def require_extra(extra: str, purpose: str, *modules: str) -> None:
    """Raise `InputError` if one of `modules` is missing, saying that `purpose` needs the `extra`."""
    if missing := [module for module in modules if find_spec(module) is None]:
        raise InputError(
            f"{purpose} needs {' and '.join(missing)}. In hazesweep's checkout, run: pip install '.[{extra}]'"
        )
