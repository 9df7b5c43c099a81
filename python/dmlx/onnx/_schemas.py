"""What ONNX's own definitions say of an operator: its defaults, and its body if it has one."""

from functools import lru_cache
from typing import Any, NamedTuple

from onnx import AttributeProto, FunctionProto, NodeProto, TypeProto, defs, helper

from .._errors import UnsupportedError

OLDEST_OPSET = 7
NEWEST_OPSET = 29


class Definition(NamedTuple):
    """One version of a standard operator."""

    schema: defs.OpSchema
    attributes: frozenset[str]
    defaults: dict[str, Any]
    has_body: bool


def qualified_name(domain: str, op_type: str, overload: str = "") -> str:
    """The name by which operators and functions are looked up and reported."""
    name = op_type if domain in ("", "ai.onnx") else f"{domain}::{op_type}"
    return f"{name}:{overload}" if overload else name


def plain_value(attribute: AttributeProto) -> Any:
    """The value of an attribute, with text decoded."""
    value = helper.get_attribute_value(attribute)
    if attribute.type == AttributeProto.STRINGS:
        return [text.decode(errors="replace") for text in value]
    return value.decode(errors="replace") if isinstance(value, bytes) else value


@lru_cache(maxsize=1024)
def definition(op: str, opset: int) -> Definition:
    """The version of `op` that is current in `opset`."""
    domain, _, name = op.rpartition("::")
    newest = min(NEWEST_OPSET, defs.onnx_opset_version())
    if not domain and opset > newest:
        raise UnsupportedError(f"opset {opset} is newer than {newest}, the newest known")
    if not defs.has(name, opset, domain):
        raise UnsupportedError("no such operator")
    schema = defs.get_schema(name, opset, domain)
    superseded = not domain and opset < OLDEST_OPSET
    if superseded and defs.get_schema(name, OLDEST_OPSET).since_version > opset:
        raise UnsupportedError(f"opset {opset} is older than {OLDEST_OPSET}, the oldest supported")
    attributes = schema.attributes
    defaults = {
        name: plain_value(attribute.default_value)
        for name, attribute in attributes.items()
        if attribute.default_value.type != AttributeProto.UNDEFINED
    }
    has_body = schema.has_function or schema.has_context_dependent_function  # type: ignore[attr-defined]
    return Definition(schema, frozenset(attributes), defaults, has_body)


def standard_body(node: NodeProto, opset: int, types: list[TypeProto]) -> FunctionProto:
    """The standard's spelling of `node` in other operators, for inputs of these `types`."""
    schema: Any = definition(qualified_name(node.domain, node.op_type), opset).schema
    if schema.has_context_dependent_function:
        data = schema.get_context_dependent_function_with_opset_version(
            _closest(schema.context_dependent_function_opset_versions, opset),
            node.SerializeToString(),
            [item.SerializeToString() for item in types],
        )
    else:
        version = _closest(schema.function_opset_versions, opset)
        data = schema.get_function_with_opset_version(version)
    if not data:
        raise UnsupportedError("ONNX defines no body for these attributes and types")
    body: FunctionProto = FunctionProto.FromString(data)
    return body


def _closest(versions: list[int], opset: int) -> int:
    return max((version for version in versions if version <= opset), default=min(versions))
