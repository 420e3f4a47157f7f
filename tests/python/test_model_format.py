import hashlib

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import save_file

import ksubset
import model_format
import oracle

VERSION_1 = oracle.ROOT / "tests" / "model" / "data" / "version1.ksubset"


def test_version_1_decodes_as_documented_and_as_it_always_has(tmp_path):
    ksubset.decompress(VERSION_1, tmp_path / "out")
    decoded = (tmp_path / "out").read_bytes()
    assert decoded == model_format.decompress(VERSION_1.read_bytes())
    assert (
        hashlib.sha256(decoded).hexdigest()
        == "331b2dd4a7ac449ce492ba2ec684a2df69be4b014a4dda5f065eb8050a891578"
    )


def test_a_compressed_model_is_safetensors():
    with safe_open(VERSION_1, "pt") as file:
        assert file.metadata()["ksubset.version"] == "1"
        for tensor in ksubset.inspect(VERSION_1).tensors:
            record = file.get_tensor(tensor.name)
            assert (record.dtype, record.shape) == (torch.uint8, (tensor.bytes,))


@pytest.mark.parametrize("coding", ["auto", "plain", "filter", "width", "part", "group", "block"])
def test_new_files_follow_the_documentation(tmp_path, coding):
    tensors = {"conv": torch.randn(24, 8, 2, 3), "fc": torch.randn(16, 36).cumsum(0).half()}
    save_file(tensors, tmp_path / "in")
    blocks = 4 if coding == "block" else None
    options = {"coding": coding, "blocks": blocks, "prune_filters": 0.1, "prune_channels": 0.3}
    report = ksubset.compress(tmp_path / "in", tmp_path / "packed", **options)
    assert coding == "auto" or {tensor.coding for tensor in report.tensors} == {coding}
    ksubset.decompress(tmp_path / "packed", tmp_path / "out")
    expected = model_format.decompress((tmp_path / "packed").read_bytes())
    assert (tmp_path / "out").read_bytes() == expected
