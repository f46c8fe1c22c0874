"""The spec's JSON Schema, for editors. The settings on offer follow the trainable."""

import ast
import inspect
import itertools
from collections.abc import Iterator
from typing import Any

from orchestrator.spec import schema as sections
from orchestrator.spec.declared import Declared
from orchestrator.spec.schema import Spec
from trainables.engine.registry import BUILT_IN, load_task

_CONDITIONAL = {"$ref": "#/$defs/Choices"}


def _docstrings(section: type) -> Iterator[tuple[str, str]]:
    """Of its keys. pydantic can read them too, but only on import, which would slow every command."""
    for base in reversed([base for base in section.__mro__ if issubclass(base, sections.Section)]):
        (definition,) = ast.parse(inspect.getsource(base)).body
        for statements in itertools.pairwise(ast.iter_child_nodes(definition)):
            match statements:
                case ast.AnnAssign(target=ast.Name(id=key)), ast.Expr(value=ast.Constant(value=str(text))):
                    yield key, inspect.cleandoc(text)


def json_schema() -> dict[str, Any]:
    schema = Spec.model_json_schema()
    for name, part in {"Spec": schema, **schema["$defs"]}.items():
        for key, text in _docstrings(getattr(sections, name)) if "properties" in part else ():
            part["properties"][key]["description"] = text
    del schema["required"]
    schema["anyOf"] = [{"required": ["trainable"]}, {"required": ["command"]}]
    schema["patternProperties"] = {"^x-": {}}
    schema["properties"]["trainable"]["examples"] = list(BUILT_IN)
    del schema["properties"]["sampler_options"]
    sampler = schema["properties"]["sampler"]
    named = {"type": sampler.pop("type"), "enum": sampler.pop("enum")}
    sampler["anyOf"] = [named, {"type": "object", "properties": {"name": named}, "required": ["name"]}]
    for name in ("space", "settings"):
        schema["properties"][name] = {"type": ["object", "null"]}
    when = {"type": "object", "description": "The values of other settings under which this one applies."}
    schema["$defs"]["Range"]["properties"]["when"] = when
    listed = {"properties": {"values": {"type": "array"}, "when": when}, "additionalProperties": False}
    schema["$defs"]["Choices"] = {"type": "object", "required": ["values"], **listed}
    schema["allOf"] = [_for_task(name, schema["$defs"]) for name in BUILT_IN]
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}


def _for_task(name: str, definitions: dict[str, Any]) -> dict[str, Any]:
    declared = Declared(load_task(name).settings_type)
    defaults, settings, space = declared.defaults(), {}, {}
    for setting in declared.fields:
        value = declared.adapter(setting).json_schema()
        definitions |= value.pop("$defs", {})
        ranges = [{"$ref": "#/$defs/Range"}] if {int, float} & set(declared.kinds(setting)) else []
        settings[setting] = {**value, "default": defaults.get(setting)}
        choices = {
            "type": "array",
            "items": {key: rule for key, rule in value.items() if key != "description"},
        }
        space[setting] = {"description": value.get("description", ""), "anyOf": [choices, _CONDITIONAL, *ranges]}
    dotted = {"patternProperties": {r"\.": {}}, "additionalProperties": False}
    given = {"settings": {"properties": settings, **dotted}, "space": {"properties": space, **dotted}}
    return {
        "if": {"properties": {"trainable": {"const": name}}, "required": ["trainable"]},
        "then": {"properties": given},
    }
