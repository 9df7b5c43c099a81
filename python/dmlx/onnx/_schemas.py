"""What an operator's definition says of it: its defaults, and its body if it has one."""

import inspect
import math
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, Literal, NamedTuple, get_args, get_origin

from onnx import AttributeProto, FunctionProto, NodeProto, TypeProto, defs, helper

from .._errors import UnsupportedError
from ._registry import CONVERTERS

OLDEST_OPSET = 7
NEWEST_OPSET = 29

# The operators that their converters define, each with any (operator, opset) of the standard whose
# attributes it shares.
RUNTIME_OPERATORS: dict[str, tuple[str, int] | None] = {}
# ONNX Runtime writes these into models of any opset, with the meaning that this one gave them.
_ANTICIPATED = {"LayerNormalization": 17, "ThresholdedRelu": 10}

_FOR_ONE_MACHINE = (
    "ONNX Runtime saved this for one kind of machine, which dmlx leaves out: "
    "load the original model, or one saved at ORT_ENABLE_EXTENDED or below"
)
_FOR_TEXT = "dmlx leaves out strings: tokenise before the model"
# Why whole domains, and operators that begin with these words, will not be implemented.
_LEFT_OUT = {
    ("ai.onnx.ml::",): "dmlx runs tensor graphs, and leaves out the classical models of ai.onnx.ml",
    ("String", "RegexFullMatch", "TfIdfVectorizer", "com.microsoft::Tokenizer"): _FOR_TEXT,
    (
        "com.microsoft.nchwc::",
        "com.ms.internal.nhwc::",
        "com.microsoft::EPContext",
        "com.microsoft::NhwcFusedConv",
        "com.microsoft::NhwcMaxPool",
        "com.microsoft::QOrdered",
    ): _FOR_ONE_MACHINE,
}


class Definition(NamedTuple):
    """One version of an operator."""

    schema: defs.OpSchema | None
    attributes: frozenset[str]
    defaults: dict[str, Any]
    has_body: bool = False
    required: frozenset[str] = frozenset()
    choices: Mapping[str, tuple[Any, ...]] = {}  # the only values that dmlx honours
    most_inputs: float = math.inf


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


def refuse_if_left_out(op: str) -> None:
    """Says why, for an operator that dmlx is not meant to have."""
    for beginnings, reason in _LEFT_OUT.items():
        if op.startswith(beginnings):
            raise UnsupportedError(reason)


def _from_converter(op: str) -> Definition:
    parameters = inspect.signature(CONVERTERS[op].function).parameters.values()
    own = [p for p in parameters if p.kind is p.KEYWORD_ONLY]
    like = RUNTIME_OPERATORS[op]
    shared = definition(*like) if like else Definition(None, frozenset(), {})
    kinds = [p.kind for p in parameters][1:]
    is_variadic = inspect.Parameter.VAR_POSITIONAL in kinds
    return Definition(
        None,
        shared.attributes | {p.name for p in own},
        shared.defaults,
        required=frozenset(p.name for p in own if p.default is p.empty),
        choices={
            p.name: get_args(p.annotation) for p in own if get_origin(p.annotation) is Literal
        },
        most_inputs=math.inf
        if is_variadic
        else kinds.count(inspect.Parameter.POSITIONAL_OR_KEYWORD),
    )


@lru_cache(maxsize=1024)
def definition(op: str, opset: int) -> Definition:
    """The version of `op` that is current in `opset`."""
    domain, _, name = op.rpartition("::")
    newest = min(NEWEST_OPSET, defs.onnx_opset_version())
    if not domain and opset > newest:
        raise UnsupportedError(f"opset {opset} is newer than {newest}, the newest known")
    opset = max(opset, _ANTICIPATED.get(op, 0))
    if not defs.has(name, opset, domain):
        if op in RUNTIME_OPERATORS:
            return _from_converter(op)
        is_known = domain == "com.microsoft"
        raise UnsupportedError(
            "this operator is not implemented" if is_known else "no such operator"
        )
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
