"""Paths for hardware that is not here, with the faulty loader posing as it."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from vulkan_processes import faulty_loader, run_script

__all__ = ["faulty_loader"]

pytestmark = pytest.mark.backends("vulkan")


@pytest.fixture
def posing(device, faulty_loader):
    if device.info.type != "software" or not device.info.supports_matrix_units:
        pytest.skip("the disguises are cut for a recent lavapipe")
    return faulty_loader


def test_matrix_shapes_are_not_asked_for_where_that_is_unsafe_or_unwanted(posing):
    script = """
        def has_matrices(fault):
            os.environ["FAULT"] = fault
            [info] = [info for info in dmlx.devices() if info.backend == "vulkan"]
            return info.supports_matrix_units

        assert has_matrices("amd rdna3 discrete")
        for fault in ["amd discrete", "amd rdna3 integrated", "intel"]:
            assert not has_matrices(fault + " shapes_crash")
        os.environ["DMLX_VULKAN_DISABLE"] = "cooperative_matrix"
        assert not has_matrices("shapes_crash")
        double()
    """
    run_script(script, **posing)


def test_only_an_integrated_gpu_goes_past_its_local_heap(posing):
    script = """
        os.environ["FAULT"] = "carve_out integrated"
        device = dmlx.Device("vulkan")
        double(device)
        device.empty(100 << 20, np.uint8)
        del device
        os.environ["FAULT"] = "carve_out discrete"
        with pytest.raises(dmlx.OutOfMemoryError):
            double()
    """
    run_script(script, **posing)


def test_a_model_may_have_more_weights_than_one_allocation_holds(posing):
    script = """
        os.environ["FAULT"] = "small_allocations"
        device = dmlx.Device("vulkan")
        assert device.info.max_allocation == 32 << 20
        layers = np.random.default_rng(0).random((3, 2048, 2048), np.float32) / 1024
        function = lambda x: x @ layers[0].T @ layers[1].T @ layers[2].T
        model, x = dmlx.jit(function, device=device), np.ones((1, 2048), np.float32)
        np.testing.assert_allclose(model(x), function(x), rtol=1e-5)
        assert model.specialize(x).memory.weights == 48 << 20
    """
    run_script(script, **posing)


def test_a_discrete_gpus_tiny_tensors_are_reached_without_a_submission(posing):
    script = """
        import ctypes
        os.environ["FAULT"] = "discrete"
        submissions = ctypes.CDLL("libvulkan.so.1").count_submissions
        for size, wanted in [(64, 1), (65, 3)]:
            graph, x = dmlx.Graph(), np.arange(size, dtype=np.float32)
            program = graph.compile({"y": graph.input("x", x.shape) * 2}, device="vulkan")
            table = program.bind(x=0 * x)
            before = submissions()
            table["x"].write(x)
            table.run()
            assert (table["y"].numpy() == 2 * x).all()
            assert submissions() - before == wanted
    """
    run_script(script, **posing)


def test_results_are_read_through_a_cache_that_is_not_coherent(posing):
    script = """
        import ctypes
        device = dmlx.Device("vulkan")
        for x in (x, x + 1):
            double(device)
            assert (device.tensor(x).numpy() == x).all()
        assert ctypes.CDLL("libvulkan.so.1").count_invalidations() == 4
    """
    run_script(script, FAULT="incoherent integrated", **posing)


def instructions(path, opcode):
    """The operands of each such instruction in a SPIR-V file."""
    words, at, found = np.fromfile(path, np.uint32).tolist(), 5, []
    while at < len(words):
        if words[at] & 0xFFFF == opcode:
            found.append(words[at + 1 : at + (words[at] >> 16)])
        at += words[at] >> 16
    return found


EXTENDED, EXECUTION_MODE, TYPE_FLOAT, DECORATE, ADD, SHUFFLE = 12, 16, 22, 71, 129, 346
MATRIX_MULTIPLY_ADD, MATRIX_REDUCE = 4459, 5366
FMA, NO_CONTRACTION, DENORM_PRESERVE = 50, 42, 4459


def widths_that_keep_denormals(path):
    return {mode[2] for mode in instructions(path, EXECUTION_MODE) if mode[1] == DENORM_PRESERVE}


def test_subgroups_of_one_size_are_used_without_asking_for_it(posing, tmp_path):
    script = """
        result = dmlx.jit(dmlx.softmax, device="vulkan")(np.tile(x, 8))
        np.testing.assert_allclose(result, np.tile(np.exp(x) / np.exp(x).sum() / 8, 8), rtol=1e-5)
    """
    run_script(script, FAULT="one_subgroup_size", SPIRV_FILE=tmp_path / "last", **posing)
    assert instructions(tmp_path / "last", SHUFFLE)


def test_operators_are_exact_and_a_products_own_sums_are_not(posing, tmp_path):
    script = f"""
        os.environ["SPIRV_FILE"] = r"{tmp_path / "sum"}"
        double()
        os.environ["SPIRV_FILE"] = r"{tmp_path / "product"}"
        dmlx.jit(lambda a: a @ a + a, device="vulkan")(np.ones((8, 8), np.float32))
    """
    run_script(script, FAULT="denormals", **posing)
    for path in (tmp_path / "sum", tmp_path / "product"):
        exact = {mark[0] for mark in instructions(path, DECORATE) if mark[1] == NO_CONTRACTION}
        assert exact == {addition[1] for addition in instructions(path, ADD)} != set()
    assert any(call[3] == FMA for call in instructions(tmp_path / "product", EXTENDED))
    assert widths_that_keep_denormals(tmp_path / "sum") == {32}
    assert widths_that_keep_denormals(tmp_path / "product") == set()


# "tied" is a driver whose float16 mode must match a float64 one that it lacks.
@pytest.mark.parametrize(("fault", "is_native"), [("denormals", True), ("denormals tied", False)])
def test_float16_is_native_only_with_its_execution_modes(posing, tmp_path, fault, is_native):
    script = """
        with np.errstate(all="ignore"):
            halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
            wide = halves.astype(np.float32)
            factors = np.random.default_rng(0).choice(np.float32([1, 0.5, 1.5, 1.0003]), 2**16)
            expected = (wide * factors).astype(np.float16)
        scale = dmlx.jit(lambda h, f: (h * f).astype(np.float16), device="vulkan")
        np.testing.assert_array_equal(scale(halves, factors), expected)
    """
    run_script(script, FAULT=fault, SPIRV_FILE=tmp_path / "last", **posing)
    widths = {declared[1] for declared in instructions(tmp_path / "last", TYPE_FLOAT)}
    assert (16 in widths) == (16 in widths_that_keep_denormals(tmp_path / "last")) == is_native


def test_the_kernels_for_nvidias_matrix_units_are_valid_spirv(posing, tmp_path):
    """lavapipe can run none of them as they are."""
    if "VK_ADD_LAYER_PATH" not in os.environ:
        pytest.skip("spirv-val comes with the validation layers that scripts/test.sh installs")
    validator = Path(os.environ["VK_ADD_LAYER_PATH"]).parents[2] / "bin" / "spirv-val"
    script = f"""
        def compile_to(name, kernel, function, *shapes):
            os.environ["SPIRV_FILE"] = os.path.join(r"{tmp_path}", name + ".spv")
            graph = dmlx.Graph()
            inputs = [graph.input(f"x{{i}}", shape, np.float16) for i, shape in enumerate(shapes)]
            program = graph.compile(function(*inputs), device=dmlx.Device("vulkan"))
            assert kernel in str(program), str(program)

        attend, heads = dmlx.scaled_dot_product_attention, [(1, 1, 200, 40)] * 3
        compile_to("direct", "1x1x4,", np.matmul, (8, 512), (512, 32))
        compile_to("staged", " staged", lambda a, b: a @ b.T, (512, 512), (256, 512))
        compile_to("attention", "attention streamed", attend, *heads)
        os.environ["DMLX_VULKAN_DISABLE"] = "fragment_layout"
        compile_to("matrix2", "cooperative attention by", attend, *heads)
    """
    run_script(script, FAULT="nvidia", **posing)
    for name in ("direct", "staged", "attention", "matrix2"):
        path = tmp_path / f"{name}.spv"
        subprocess.run([validator, "--target-env", "vulkan1.3", path], check=True)
        assert instructions(path, MATRIX_MULTIPLY_ADD)
        assert bool(instructions(path, MATRIX_REDUCE)) == (name == "matrix2")


def test_the_first_use_check_finds_the_faulty_capability_of_a_new_driver(posing, tmp_path):
    script = f"""
        import pathlib
        from dmlx._checks import first_use
        first_use.CACHE_FOLDER = pathlib.Path(r"{tmp_path}")
        dmlx.Device("vulkan")

        first_use._CHECKS["vulkan"] = ["layer_norm"]  # which keeps the search short
        os.environ["FAULT"] = "updated wrong_shuffles"
        with pytest.warns(RuntimeWarning, match="wrong layer_norm.*passed without subgroups, so"):
            device = dmlx.Device("vulkan")
        rows = np.tile(x, 8)
        result = dmlx.jit(dmlx.layer_norm, device=device)(rows)
        np.testing.assert_allclose(result, (rows - x.mean()) / x.std(), rtol=1e-4)
    """
    assert run_script(script, DMLX_SKIP_DEVICE_CHECK="", **posing) == ""


@pytest.mark.parametrize("subgroup", [4, 16])
def test_subgroups_of_other_sizes(posing, subgroup):
    script = f"""
        from dmlx._checks.catalogue import all_checks, find_faults
        device = dmlx.Device("vulkan")
        assert device.info.subgroup_size == {subgroup}
        names = ["softmax", "matmul of one row", "matmul of float16"]
        assert find_faults([check for check in all_checks() if check.name in names], device) == {{}}
    """
    run_script(script, LP_NATIVE_VECTOR_WIDTH=32 * subgroup)


def test_float64_and_contended_scatters_count_towards_the_watchdog(posing):
    script = """
        import ctypes
        def submissions(function, *arrays):
            count = ctypes.CDLL("libvulkan.so.1").count_submissions
            before = count()
            result = dmlx.jit(function, device="vulkan")(*arrays)
            return count() - before, result

        a = np.ones((256, 256), np.float32)
        assert submissions(lambda a: a @ a, a)[0] == 1
        count, result = submissions(lambda a: a @ a, a.astype(np.float64))
        assert count > 1 and (result == 256).all()

        ones = np.ones(200_000, np.int32)
        count, result = submissions(lambda x, i: dmlx.index_add(x, 0, i, i), ones[:2], ones)
        assert count > 2 and result.tolist() == [1, 200_001]
    """
    run_script(script, **posing)
