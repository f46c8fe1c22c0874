"""Checks `settings`, `space` and `include` against what the trainable declares."""

import dataclasses
import typing
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError

from orchestrator.spec.document import Document, Key, nearest
from orchestrator.spec.schema import Range, lowered, not_boolean

_WRONG = object()


def explain(error: Any) -> str:
    """One of pydantic's errors, as the rule and the value that broke it."""
    if error["type"] == "value_error":
        return str(error["ctx"]["error"])
    if error["type"] == "missing":
        return "is required"
    if error["type"] == "literal_error":
        valid = error["ctx"]["expected"].replace(" or ", ", ").replace("'", "").split(", ")
        return f"{error['input']!r} is not valid: {nearest(error['input'], valid)}"
    rule = "should hold keys with values" if error["type"] in ("model_type", "dict_type") else error["msg"]
    return f"{rule.removeprefix('Input ')}, not {error['input']!r:.80}"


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


class SettingsCheck:
    """Each method returns its input in a normal form, less what it has complained of."""

    def __init__(self, document: Document, settings_type: type) -> None:
        self.document = document
        self.declared = Declared(settings_type)

    def point(self, values: dict[str, Any], key: Key) -> dict[str, Any]:
        checked = {name: self._value(name, values[name], (*key, name)) for name in self._known(values, key)}
        return {name: value for name, value in checked.items() if value is not _WRONG}

    def space(self, space: dict[str, Any]) -> dict[str, Any]:
        names = [name for name in self._known(space, ("space",)) if space[name] is not None]
        checked = {name: self._dimension(name, space[name], ("space", name)) for name in names}
        return {name: dimension for name, dimension in checked.items() if dimension is not _WRONG}

    def _known(self, values: dict[str, Any], key: Key) -> list[str]:
        for name in values:
            if name not in self.declared.fields:
                self.document.complain((*key, name), f"is not a setting: {nearest(name, self.declared.fields)}")
        return [name for name in values if name in self.declared.fields]

    def _dimension(self, name: str, given: Any, key: Key) -> Any:
        numeric = {int, float} & set(self.declared.kinds(name))
        if isinstance(given, dict) and numeric:
            return self._range(name, given, key)
        if isinstance(given, dict) and "low" in given:
            self.document.complain(key, "is not a number: list its choices, like [a, b]")
            return _WRONG
        choices = given if isinstance(given, list) else [given]
        if not choices:
            self.document.complain(key, "has no choices: list at least one")
        checked = [self._value(name, choice, (*key, index)) for index, choice in enumerate(choices)]
        return list({repr(choice): choice for choice in checked if choice is not _WRONG}.values()) or _WRONG

    def _range(self, name: str, given: dict[str, Any], key: Key) -> Any:
        try:
            dimension = Range.model_validate(given)
        except ValidationError as errors:
            for error in errors.errors():
                unknown = error["type"] == "extra_forbidden"
                hint = f"is not a key: {nearest(error['loc'][-1], Range.model_fields)}" if unknown else None
                self.document.complain((*key, *error["loc"]), hint or explain(error))
            return _WRONG
        ends = [self._value(name, given[end], (*key, end)) for end in ("low", "high")]
        if float not in self.declared.kinds(name) and (dimension.step or 1) % 1:
            self.document.complain((*key, "step"), f"should be a whole number, since {name} is")
        return _WRONG if _WRONG in ends else dimension

    def _value(self, name: str, value: Any, key: Key) -> Any:
        hint, kinds = self.declared.hints[name], self.declared.kinds(name)
        if dataclasses.is_dataclass(hint) and isinstance(hint, type) and isinstance(value, dict):
            nested = SettingsCheck(self.document, hint)
            return nested.declared.defaults() | nested.point(value, key)
        if name == "penalty" and lowered(value) in (None, False, "off", "no"):
            value = "none"
        if typing.get_origin(hint) is Literal and isinstance(value, str):
            value = next((choice for choice in kinds if lowered(choice) == lowered(value)), value)
        try:
            checked = self.declared.adapter(name).validate_python(value if bool in kinds else not_boolean(value))
            if isinstance(checked, Path):
                checked = checked.expanduser().absolute()
        except ValidationError as errors:
            self.document.complain(key, explain(errors.errors()[0]))
            return _WRONG
        except (ValueError, RuntimeError) as error:
            self.document.complain(key, str(error))
            return _WRONG
        return self.declared.adapter(name).dump_python(checked, mode="json")
