"""Names for the leaves of nested dicts and tuples."""

from collections.abc import Mapping

from ..typing import Arrays, NamedArrays


def flatten_with_paths(nest: Arrays, prefix: str = "") -> NamedArrays:
    """Returns each leaf under a name such as `inputs/age`, in the order of `tf.nest.flatten`."""
    if isinstance(nest, Mapping):
        parts = [(key, nest[key]) for key in sorted(nest)]
    elif isinstance(nest, tuple | list):
        parts = list(zip(getattr(nest, "_fields", map(str, range(len(nest)))), nest, strict=True))
    else:
        return {prefix.rstrip("/"): nest}
    return {name: leaf for key, part in parts for name, leaf in flatten_with_paths(part, f"{prefix}{key}/").items()}
