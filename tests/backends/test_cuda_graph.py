"""The bookkeeping around a CUDA graph, with a stand-in for the capture. No real graph is made here."""

import pytest

pytest.importorskip("triton")
torch = pytest.importorskip("torch")

# ruff: noqa: E402

import goldref
from goldref.declare import declare
from goldref.judge.trial import judge
from goldref.kernels import gdn_layer
from goldref.kernels.cpu import delta_rule
from goldref.kernels.cpu.gdn_layer import conv, gated_norm, gates
from goldref.kernels.cpu.matmul import matmul
from goldref.kernels.cuda.backend import CudaBackend
from goldref.kernels.cuda.gdn_graph import graphed
from goldref.kernels.cuda.gdn_layer import parts_on


def on_tensors(function):
    def call(*arrays, **options):
        def unwrap(x):
            return x.numpy() if isinstance(x, torch.Tensor) else x

        result = function(*map(unwrap, arrays), **{name: unwrap(x) for name, x in options.items()})
        return tuple(map(torch.from_numpy, result)) if isinstance(result, tuple) else torch.from_numpy(result)

    return call


class StandIn:
    """Like a graph, it writes each replay's results over the last's, and allows no copy from the host once warm."""

    def __init__(self):
        self.captures = self.replays = 0
        self.launching = False
        kernels = map(on_tensors, (matmul, delta_rule.chunked, delta_rule.recurrent, conv, gates, gated_norm))
        self.parts = gdn_layer.Parts(*kernels, torch.cat, self.upload, parts_on("cpu").cast)

    def upload(self, x):
        assert not self.launching
        return torch.from_numpy(x)

    def capture(self, launch):
        self.captures += 1
        outputs = tuple(torch.full_like(x, torch.nan) for x in launch())

        def replay():
            self.replays, self.launching = self.replays + 1, True
            for out, x in zip(outputs, launch(), strict=True):
                out.copy_(x)
            self.launching = False

        return outputs, replay


def test_replayed_decode_steps_are_bit_identical_to_eager_ones():
    gpu = StandIn()
    eager, replayed = gdn_layer.compose(gpu.parts), graphed(gpu.parts, gpu.capture)
    cases = ["decode", "decode-flat", "packed-decode", "tensor-parallel-decode"]
    report = goldref.equivalent("gdn_layer", eager, replayed, framework="torch", cases=cases)
    assert set(report.outcomes.values()) == {"bit-identical"}
    assert (gpu.captures, gpu.replays) == (4, 9 + 9 + 5)


def test_a_replay_leaves_earlier_results_alone():
    gpu = StandIn()
    subject = declare("gdn_layer", graphed(gpu.parts, gpu.capture), framework="torch")
    case = next(case for case in subject.op.cases() if case.name == "repeated-calls").resized(T=1)
    assert judge(subject, case, "float32", 0).verdict == "pass"
    assert gpu.captures == 1


def test_the_emulator_offers_no_graph():
    backend = CudaBackend()
    backend.open(emulate=True)
    names = {kernel.name.removesuffix("-half") for kernel in backend.kernels() if kernel.op == "gdn_layer"}
    assert names == {"triton-fused", "triton-unfused"}
