"""Write the two headers that the stand-in derives from Microsoft's.

stubs.h has, for each COM interface, its IIDs and a base class whose every method reports that it is
missing. operator_names.h names the operator types.

Usage: generate.py DIRECTX_FOLDER OUTPUT_FOLDER
"""

import re
import sys
import uuid
from pathlib import Path

HEADERS = ["d3d12.h", "d3d12sdklayers.h", "dxcore_interface.h", "DirectML.h"]
INTERFACE = re.compile(
    r'_INTERFACE\("(?P<iid>[-\w]+)"\)\s+(?P<name>\w+)\s*:\s*(?:public\s+)?(?P<base>\w+)\s*'
    r"\{(?P<body>.*?)^\s*\};",
    re.DOTALL | re.MULTILINE,
)
METHOD = re.compile(r"virtual\s+([^;(]+?)\s*STDMETHODCALLTYPE\s+(\w+)\s*\(([^;]*)\)\s*=\s*0;")


def methods(body):
    body = re.sub(r"#else.*?#endif", "", body, flags=re.DOTALL)  # MinGW's variants
    body = re.sub(r"IFACEMETHOD\((\w+)\)", r"IFACEMETHOD_(HRESULT, \1)", body)
    body = re.sub(r"IFACEMETHOD_\((\w+), (\w+)\)", r"virtual \1 STDMETHODCALLTYPE \2", body)
    return METHOD.findall(body)


def guid(text):
    value = uuid.UUID(text)
    head = ", ".join(map(hex, value.fields[:3]))
    return f"GUID{{{head}, {{{', '.join(map(hex, value.bytes[8:]))}}}}}"


def stub(name, interfaces):
    chain = [interfaces[name]]
    while chain[-1]["base"] != "IUnknown":
        chain.append(interfaces[chain[-1]["base"]])
    yield f"template <> struct Stub<{name}> : {name} {{"
    yield f'static constexpr const char* kName = "{name}";'
    yield f"static constexpr GUID kIids[] = {{{', '.join(guid(each['iid']) for each in chain)}}};"
    for interface in chain:
        for result, method, parameters in methods(interface["body"]):
            yield (
                f"{result} {method}({parameters}) override "
                f'{{ return missing<{result}>("{name}::{method}"); }}'
            )
    yield "};"


def main(directx, output):
    text = "".join((directx / header).read_text(encoding="utf-8") for header in HEADERS)
    text = re.sub(r"//.*", "", text)
    interfaces = {found["name"]: found for found in INTERFACE.finditer(text)}
    sources = "".join(path.read_text() for path in Path(__file__).parent.glob("api/*"))
    used = sorted(set(re.findall(r"\bObject<(I\w+)>", sources)) & interfaces.keys())
    lines = [line for name in used for line in stub(name, interfaces)]
    (output / "stubs.h").write_text("\n".join(["#pragma GCC system_header", *lines, ""]))

    enumerators = re.search(r"enum DML_OPERATOR_TYPE\s*\{(.*?)\}", text, re.DOTALL)[1]
    names = re.findall(r"^\s*DML_OPERATOR_(\w+),?\s*$", enumerators, re.MULTILINE)
    listed = ", ".join(f'"{name}"' for name in names)
    (output / "operator_names.h").write_text(
        f"inline constexpr const char* kOperatorNames[] = {{{listed}}};\n"
    )


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
