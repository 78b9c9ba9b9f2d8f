"""Output files and manifests: every fair way to write one is read, and an unfit one is refused by name."""

import json
import os
from io import BytesIO

import ml_dtypes
import numpy as np
import pytest
from numpy.lib import format as npy
from safetensors.numpy import save

from goldref.cli import main
from goldref.errors import UsageError
from goldref.kernels.cpu.matmul import matmul
from goldref.reference.formats import DTYPES
from goldref.run.files.tensor_files import Tensor, inspect_tensor
from tests.exchange.programs import answer, calls_of, exported

VALUES = np.arange(24).reshape(2, 3, 4) * -1.5


def answered(folder, container):
    """The path of the one output, and its shape."""
    answer(exported(folder, "matmul", "golden-normal", flags=[f"--format={container}"]), matmul)
    tensor = calls_of(folder)[0]["outputs"]["c"]
    return folder / tensor["file"], tuple(tensor["shape"])


def refusal(folder, capsys, *flags):
    capsys.readouterr()
    assert main(["judge", str(folder), *flags]) == 2
    out, error = capsys.readouterr()
    assert not out
    return error


def as_npy(x, version=None):
    npy.write_array(file := BytesIO(), x, version)
    return file.getvalue()


def header(descr, shape):
    npy.write_array_header_1_0(file := BytesIO(), {"descr": descr, "fortran_order": False, "shape": shape})
    return file.getvalue()


def read_back(folder, content, dtype):
    (folder / "x.npy").write_bytes(content)
    x = inspect_tensor(folder, Tensor("x.npy", None, dtype, list(VALUES.shape)))()
    assert x.dtype == DTYPES[dtype]
    return x.astype(float)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("descr", ["<f4", ">f4", "<f2", ">f2", "<u2", ">u2", "<i2"])
def test_any_order_of_axes_and_bytes(tmp_path, descr, order, version):
    dtype = np.dtype(descr).name if "f" in descr else "bfloat16"
    x = VALUES.astype(DTYPES[dtype]).view(descr[1:]).astype(descr, order=order)
    assert np.array_equal(read_back(tmp_path, as_npy(x, version), dtype), VALUES)


def test_bfloat16_as_raw_bytes(tmp_path):
    x = VALUES.astype(ml_dtypes.bfloat16)
    swapped = header(">V2", x.shape) + x.view(np.uint16).astype(">u2").tobytes()
    for content in (as_npy(x), swapped):
        assert np.array_equal(read_back(tmp_path, content, "bfloat16"), VALUES)


def test_float16_is_not_taken_for_bfloat16(tmp_path):
    with pytest.raises(UsageError, match="has dtype float16; write bfloat16"):
        read_back(tmp_path, as_npy(VALUES.astype(np.float16)), "bfloat16")


def safetensors_claiming(shape, size):
    text = json.dumps({"c": {"dtype": "F32", "shape": shape, "data_offsets": [0, size]}}).encode()
    return len(text).to_bytes(8, "little") + text


UNFIT = {
    ("npy", "is truncated"): lambda good, shape: good[:-1],
    ("npy", "is too long"): lambda good, shape: good + b"\0",
    ("npy", "EOF: reading array header"): lambda good, shape: good[:30],
    ("npy", "EOF: reading magic"): lambda good, shape: b"",
    ("npy", "magic string is not correct"): lambda good, shape: good[128:],
    ("npy", "no whole .npy header"): lambda good, shape: good.replace(b"}", b"("),
    ("npy", "expected 4294967295 bytes"): lambda good, shape: b"\x93NUMPY\2\0\xff\xff\xff\xff" + good,
    ("npy", "has shape"): lambda good, shape: as_npy(np.zeros(shape, "f4").ravel()),
    ("npy", "has shape [-1, -1]"): lambda good, shape: header("<f4", (-1, -1)) + bytes(4),
    ("npy", "has dtype float64; write float32"): lambda good, shape: as_npy(np.zeros(shape)),
    ("npy", "has dtype int32"): lambda good, shape: as_npy(np.zeros(shape, "i4")),
    ("npy", "has dtype void32"): lambda good, shape: as_npy(np.zeros(shape, [("x", "f4")])),
    ("npy", "Python objects"): lambda good, shape: header("|O", shape),
    ("npy", "over the limit of 2048 MiB"): lambda good, shape: header("<f4", (2**40, 2**40)),
    ("safetensors", "is truncated"): lambda good, shape: good[:-1],
    ("safetensors", "truncated"): lambda good, shape: b"",
    ("safetensors", "is over 65536"): lambda good, shape: (2**60).to_bytes(8, "little") + good[8:],
    ("safetensors", "does not describe its data"): lambda good, shape: safetensors_claiming([2**40], 2**42),
    ("safetensors", "has shape"): lambda good, shape: save({"c": np.zeros(shape, "f4").ravel()}),
    ("safetensors", "has dtype float16; write float32"): lambda good, shape: save({"c": np.zeros(shape, "f2")}),
    ("safetensors", "holds out, and no tensor named c"): lambda good, shape: save({"out": np.zeros(shape, "f4")}),
}


@pytest.mark.parametrize(("container", "cause"), UNFIT)
def test_an_unfit_file_is_refused_by_name(tmp_path, capsys, container, cause):
    path, shape = answered(tmp_path, container)
    path.write_bytes(UNFIT[container, cause](path.read_bytes(), shape))
    error = refusal(tmp_path, capsys)
    assert f"cannot use {path}" in error
    assert cause in error.replace(str(tmp_path), "")


@pytest.mark.parametrize("container", ["npy", "safetensors"])
def test_the_size_limit_is_the_stated_one(tmp_path, capsys, container):
    path, _ = answered(tmp_path, container)
    os.truncate(path, 2**20 + 1)
    assert f"{path}: it holds 1048577 bytes, over the limit of 1 MiB" in refusal(tmp_path, capsys, "--max-mib=1")


@pytest.mark.parametrize("linked", ["file", "folder", "manifest"])
def test_a_link_out_of_the_folder_is_refused(tmp_path, capsys, linked):
    folder = tmp_path / "cases"
    path, _ = answered(folder, "npy")
    link = {"file": path, "folder": path.parent, "manifest": folder / "manifest.json"}[linked]
    link.symlink_to(link.rename(tmp_path / "cases-elsewhere"))
    assert f"{path if linked == 'folder' else link}: it leads out of the folder" in refusal(folder, capsys)


def test_links_within_the_folder_and_to_it_are_followed(tmp_path):
    path, _ = answered(tmp_path / "cases", "npy")
    path.symlink_to(path.rename(tmp_path / "cases/moved.npy"))
    (tmp_path / "link").symlink_to(tmp_path / "cases")
    assert main(["judge", str(tmp_path / "link")]) == 0


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir])
def test_only_plain_files_are_opened(tmp_path, capsys, make):
    path, _ = answered(tmp_path, "npy")
    path.unlink()
    make(path)
    assert f"{path}: it is not a plain file" in refusal(tmp_path, capsys)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"version": 1', '"version": 2', "format version 2, and this goldref reads 1"),
        ("goldref-export", "goldref-bench", "is not a goldref export"),
        ('"seed": 0', '"seed": "0"', "seed: Input should be a valid integer"),
        ('"shape"', '"size"', "calls.0.inputs.a.shape: Field required"),
        ('"op": "matmul"', '"op": "conv"', "unknown op 'conv'"),
        ('"form": null', '"form": "magic"', "unknown matmul form 'magic'"),
        ('"precision": []', '"precision": [3]', "precision=[3]"),
        ("matmul/golden-normal", "matmul/gone", "not those that were exported"),
        ('"fingerprint": "', '"fingerprint": "0', "not those that were exported"),
        ('"c": {', '"d": {', "makes a call that it does not list"),
        ('"file": "outputs/', '"file": "../outputs/', "leaves the folder"),
        ('"file": "outputs/', '"file": "..\\\\outputs/', "leaves the folder"),
        ('"file": "inputs/', '"file": "/inputs/', "leaves the folder"),
        ('"calls": [', '"calls": [[', "line"),
        ('"calls": [', '"calls": ' + "[" * 100_000, "recursion"),
    ],
    ids=lambda text: text[:20],
)
def test_an_unfit_manifest_is_refused_by_name(tmp_path, capsys, old, new, cause):
    answered(tmp_path, "npy")
    path = tmp_path / "manifest.json"
    path.write_text(path.read_text().replace(old, new))
    error = refusal(tmp_path, capsys)
    assert str(path) in error
    assert cause in error.replace(str(tmp_path), "")


def test_a_folder_without_a_manifest(tmp_path, capsys):
    assert "manifest.json: there is no such file" in refusal(tmp_path, capsys)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_manifest_as_editors_save_it(tmp_path, encoding):
    answered(tmp_path, "npy")
    path = tmp_path / "manifest.json"
    path.write_bytes(("\n" + path.read_text()).replace("\n", " \r\n\r\n").encode(encoding))
    assert main(["judge", str(path)]) == 0
