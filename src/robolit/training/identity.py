"""What names a run and a policy."""

from dataclasses import fields, is_dataclass
from typing import Any


def settled(record: Any) -> Any:
    """As JSON, without the fields that are at their defaults: so adding a field renames no stored run."""
    if isinstance(record, list):
        return [settled(item) for item in record]
    if not is_dataclass(record):
        return record
    values = {field.name: (getattr(record, field.name), field.default) for field in fields(record)}
    return {name: settled(value) for name, (value, default) in values.items() if value != default}
