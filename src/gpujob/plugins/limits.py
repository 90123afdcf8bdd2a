"""How much a variable and a ConfigMap can hold."""

from collections.abc import Mapping

_VARIABLE_BYTES = 128 * 1024  # Linux refuses to start a program with a longer NAME=value and NUL.
_CONFIG_MAP_BYTES = 1024 * 1024


def fits_variable(name: str, value: str) -> bool:
    return len(f"{name}={value}\0".encode()) <= _VARIABLE_BYTES


def fits_config_map(data: Mapping[str, str]) -> bool:
    return sum(len(f"{key}{value}".encode()) for key, value in data.items()) <= _CONFIG_MAP_BYTES
