"""The spec's JSON Schema, for editors. The settings on offer follow the trainable."""

from typing import Any

from orchestrator.spec.declared import Declared
from orchestrator.spec.schema import Spec
from trainables.engine.registry import BUILT_IN, load_task

_CONDITIONAL = {"$ref": "#/$defs/Choices"}


def json_schema() -> dict[str, Any]:
    schema = Spec.model_json_schema()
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
    sections = {"settings": {"properties": settings, **dotted}, "space": {"properties": space, **dotted}}
    return {
        "if": {"properties": {"trainable": {"const": name}}, "required": ["trainable"]},
        "then": {"properties": sections},
    }
