"""The tie between a record's attributes and the keys that it is saved under."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

Saved = dict[str, Any]  # as JSON gives it
Record = TypeVar("Record")


class Fields(Generic[Record]):
    """Saved keys, each with the attribute that it holds. An attribute may be renamed; a key not."""

    def __init__(self, make: Callable[..., Record], **attributes: str) -> None:
        self._make = make
        self._attributes = attributes

    def dump(self, record: Record) -> Saved:
        return {key: getattr(record, attribute) for key, attribute in self._attributes.items()}

    def read(self, saved: Saved, **others: object) -> Record:
        """Make the record. `others` are the attributes that are not saved as they stand."""
        plain = {attribute: saved[key] for key, attribute in self._attributes.items()}
        return self._make(**plain | others)
