"""The settings that a task declares in its dataclass."""

import dataclasses
import typing
from typing import Annotated, Any

from pydantic import ConfigDict, Field, TypeAdapter


class Declared:
    """The fields of a settings dataclass."""

    def __init__(self, settings_type: type) -> None:
        self.hints = typing.get_type_hints(settings_type)
        self.fields = {field.name: field for field in dataclasses.fields(settings_type)}
        self.rules: dict[str, dict[str, Any]] = {name: {} for name in self.fields}
        for base in reversed(settings_type.__mro__):
            for name, field in vars(base).get("__dataclass_fields__", {}).items():
                self.rules.setdefault(name, {}).update(field.metadata)
        self._adapters: dict[str, TypeAdapter] = {}

    def adapter(self, name: str) -> TypeAdapter:
        if name not in self._adapters:
            hint = self.hints[name]
            config = None if dataclasses.is_dataclass(hint) else ConfigDict(allow_inf_nan=False)
            bounded: Any = Annotated[hint, Field(**self.rules[name])]
            self._adapters[name] = TypeAdapter(bounded, config=config)
        return self._adapters[name]

    def kinds(self, name: str) -> tuple[Any, ...]:
        hint = self.hints[name]
        return hint, *typing.get_args(hint)

    def defaults(self) -> dict[str, Any]:
        defaults = {}
        for name, field in self.fields.items():
            value = field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
            if value is not dataclasses.MISSING:
                defaults[name] = self.adapter(name).dump_python(value, mode="json", warnings=False)
        return defaults

    def owner(self, dotted: str) -> tuple[Declared, str] | None:
        """The dataclass that declares a dotted name, and the name there."""
        name, _, rest = dotted.partition(".")
        if name not in self.fields or (rest and not dataclasses.is_dataclass(self.hints[name])):
            return None
        return Declared(self.hints[name]).owner(rest) if rest else (self, name)
