import pytest

from goldref.kernels.metal.lint import lint
from goldref.kernels.metal.shader import SHADERS, parse_shader, read_source
from tests.backends.metal_sources import SHADER_NAMES, small_shader


def broken_rules(**parts):
    return {finding.rule for finding in lint(parse_shader(small_shader(**parts)))}


@pytest.mark.parametrize("name", SHADER_NAMES)
def test_shipped_shaders_keep_to_the_subset(name):
    assert lint(parse_shader(read_source(SHADERS / f"{name}.metal"))) == []


@pytest.mark.parametrize(
    ("rule", "body"),
    [
        ("type", "double sum = 0.0f;"),
        ("type", "long long offset = 0;"),
        ("literal", "y[0] = T(0.5);"),
        ("literal", "y[0] = T(1e-6);"),
        ("c++-only", "y[0] = std::max(x[0], x[1]);"),
        ("c++-only", "if (worker > 0) goto end; end:;"),
        ("c++-only", "y[0] = T(__builtin_inff());"),
        ("lambda", "apply([&](int i) { y[i] = x[i]; });"),
        ("reserved", "float fragment = 0.0f;"),
        ("reserved", "const int half = THREADS / 2;"),
        ("reserved", "int thread = worker;"),
        ("auto", "auto row = x + worker;"),
        ("pointer-cast", "device T* writable = (device T*)x;"),
        ("pointer-cast", "thread T* own = reinterpret_cast<thread T*>(y);"),
        ("fast-math", "y[0] = T(exp(1.0f));"),
        ("fast-math", "y[0] = T(metal::tanh(1.0f));"),
        ("barrier-flags", "threadgroup_barrier(mem_flags::mem_none);"),
        ("static", "static int calls = 0;"),
        ("threadgroup-initializer", "threadgroup float tile[4] = {};"),
        ("threadgroup-scalar", "threadgroup float total;"),
        ("address-space", "const T* row = x + worker;"),
        ("address-space", "T *row = y;"),
        ("address-space", "T& first = y[0];"),
        ("implicit-parameter", "const int x_shape = 4;"),
    ],
)
def test_a_body_outside_the_subset_is_rejected(rule, body):
    assert broken_rules(body=body) == {rule}


@pytest.mark.parametrize(
    ("rule", "header"),
    [
        ("c++-only", "#include <cmath>"),
        ("global", "constexpr int TILE = 64;"),
        ("global", "float table[4];"),
        ("address-space", "inline void copy(const device float* from, float* to) {\n}"),
        ("address-space", "struct View {\n  const float* data;\n};"),
        ("threadgroup-scope", "inline void helper() {\n  threadgroup float tile[4];\n}"),
        ("recursion", "inline int depth(int n) {\n  return n > 1 ? depth(n / 2) + 1 : 0;\n}"),
    ],
)
def test_a_header_outside_the_subset_is_rejected(rule, header):
    assert broken_rules(header=header) == {rule}


@pytest.mark.parametrize(
    ("rule", "parameters"),
    [
        ("buffers", "".join(f"const constant int& size{i}," for i in range(30))),
        ("order", "device T* early, const device T* late,"),
    ],
    ids=["buffers", "order"],
)
def test_a_signature_that_mlx_would_not_write_is_rejected(rule, parameters):
    assert broken_rules(parameters=parameters) == {rule}


def test_products_masks_and_comments_are_not_mistaken_for_faults():
    body = "// a double, a T* p\nconst int i = (worker * THREADS & 3) + 0x1e3; y[i] = T(1e-6f * precise::exp(2.f));"
    assert broken_rules(body=body) == set()


def test_a_parameter_that_mlx_cannot_declare_is_named():
    with pytest.raises(ValueError, match="cannot declare the parameter `int size`"):
        parse_shader(small_shader(parameters="int size,"))


def test_a_file_without_a_kernel_is_refused():
    with pytest.raises(ValueError, match="must end with one"):
        parse_shader(read_source(SHADERS / "common.h"))
