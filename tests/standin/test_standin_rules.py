"""The stand-in catches each mistake that misuse.cpp can make, and passes the client without one."""

import subprocess

import pytest

import standin

pytestmark = [pytest.mark.backends("directml"), pytest.mark.usefixtures("installed")]

MISTAKES = {
    # Descriptions.
    "operator-too-new": (15, "CreateOperator"),
    "empty-tensor": (16, "CreateOperator"),
    "small-total-size": (20, "CreateOperator"),
    "overlapping-output-strides": (24, "CreateOperator"),
    "float64": (75, "CreateOperator"),
    "int8": (76, "CreateOperator"),
    "implicit-broadcast": (79, "CreateOperator"),
    "missing-edge": (25, "CompileGraph"),
    "unequal-edge": (26, "CompileGraph"),
    "half-owned": (33, "CompileGraph"),
    # Bindings.
    "misaligned": (22, "BindInputs"),
    "not-initialized": (35, "ExecuteCommandLists"),
    "initialized-twice": (35, "ExecuteCommandLists"),
    "wrong-input-count": (38, "BindInputs"),
    "owned-input-bound": (38, "BindInputs"),
    "short-binding": (40, "BindInputs"),
    "no-uav-flag": (40, "ResourceBarrier"),
    "few-descriptors": (42, "CreateBindingTable"),
    "heap-not-set": (43, "RecordDispatch"),
    "reused-descriptors": (45, "ExecuteCommandLists"),
    "no-temporary": (46, "RecordDispatch"),
    "moved-persistent": (47, "ExecuteCommandLists"),
    "in-place": (49, "RecordDispatch"),
    "persistent-beside-input": (50, "RecordDispatch"),
    # Heaps, states and barriers.
    "upload-bound": (52, "BindInputs"),
    "default-mapped": (53, "Map"),
    "custom-heap-on-discrete": (54, "CreateCommittedResource"),
    "mapped-while-in-use": (54, "Map"),
    "missing-transition": (55, "ExecuteCommandLists"),
    "wrong-before-state": (57, "ExecuteCommandLists"),
    "missing-barrier": (58, "ExecuteCommandLists"),
    "4-gib-buffer": (70, "CreateCommittedResource"),
    # Lifetimes.
    "released-before-submission": (60, "ExecuteCommandLists"),
    "buffer-released-early": (60, "ID3D12Resource::Release"),
    "operator-released-early": (60, "IDMLCompiledOperator::Release"),
    "heap-released-early": (60, "ID3D12DescriptorHeap::Release"),
    "staging-reused-early": (61, "ExecuteCommandLists"),
    "not-closed": (62, "ExecuteCommandLists"),
    "allocator-reset-early": (63, "Reset"),
    "submitted-twice": (64, "ExecuteCommandLists"),
}


@pytest.fixture
def installed(open_device):
    """Skips where the stand-in is not built, except in CI."""
    open_device("directml")


def run_client(*mistake):
    command = [standin.FOLDER / "misuse", *mistake]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)


def test_a_correct_client_gets_the_right_answer():
    client = run_client()
    assert (client.returncode, client.stdout) == (0, "34 68 102\n")


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_is_reported_by_rule_at_the_call_that_makes_it(mistake):
    rule, call = MISTAKES[mistake]
    client = run_client(mistake)
    assert client.returncode == 1
    reported_rule, reported_call, _ = client.stdout.split(": ", 2)
    assert reported_rule == f"rule {rule}"
    assert reported_call.endswith(call)


@pytest.mark.parametrize("mistake", ["no-wait", "nothing-uploaded"])
def test_memory_that_nothing_has_written_yet_is_poisoned(mistake):
    client = run_client(mistake)
    assert (client.returncode, client.stdout) == (0, "nan nan nan\n")
