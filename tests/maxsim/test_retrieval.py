import numpy as np
import pytest

torch = pytest.importorskip("torch")

from support.maxsim_cases import arguments, assert_close, make_case, reference

import cuda_kattr as ka
from cuda_kattr.maxsim import Packed, explain, maxsim, quantize, top_k


def restored(quantized):
    values = quantized.values.cpu()
    values = values.view(torch.float8_e4m3fn) if values.dtype == torch.uint8 else values
    return values.double() * quantized.scales.cpu()[..., None]


@pytest.mark.parametrize("format", ["int8", "fp8"])
def test_quantize_rounds_to_nearest(backend, device, format):
    if backend == "interpreter" and format == "fp8":
        pytest.skip("Triton's interpreter drops the carry when it rounds to fp8")
    torch.manual_seed(0)
    docs = torch.randn(2, 3, 50, 48)[..., ::2, :40].to(device)
    docs[0, 0, 0], docs[0, 0, 1, 3] = 0, np.nan
    result, exact = restored(quantize(docs, format)), docs.cpu().double()
    assert result.isnan().any(-1).nonzero().tolist() == [[0, 0, 1]]
    largest = exact.abs().amax(-1, keepdim=True)
    half_step = largest / 254 if format == "int8" else torch.maximum(exact.abs() / 16, largest / 448 / 1024)
    assert ((result - exact).abs() <= half_step * 1.001).sum() == exact.numel() - 40


@pytest.mark.parametrize("format", ["int8", "fp8"])
@pytest.mark.parametrize(
    ("layout", "shape", "form"),
    [
        ("both", (1, 20, 5, 70, 96), "all"),
        ("packed", (9, 20, 5, 70, 32), "all"),
        ("full", (9, 20, 2, 70, 128), "all"),
        ("lengths", (3, 20, 2, 70, 32), "candidates"),
        ("full", (1, 20, 2, 70, 600), "all"),
    ],
)
def test_quantized_documents_score_as_their_values(device, format, layout, shape, form):
    queries, docs = make_case(layout, layout, shape, torch.float16, device, form)
    docs.given = quantize(docs.given, format)
    docs.leaves = [restored(docs.given._arrays[0] if isinstance(docs.given, Packed) else docs.given)]
    assert_close(maxsim(*arguments(queries, docs)), reference(queries, docs, form), 1e-4 if shape[-1] < 500 else 3e-4)


def test_a_card_without_fp8():
    pytest.importorskip("triton")
    docs = quantize(np.ones((2, 4, 32), "f2"), "fp8")
    with pytest.raises(ka.UnavailableError, match=r"fp8 needs sm_89 or later, not sm_80"):
        explain(np.ones((4, 32), "f2"), docs, target="A100")


@pytest.mark.parametrize("k", [0, 1, 4, 100])
@pytest.mark.parametrize("at_once", [1, 10**6])
def test_top_k(monkeypatch, device, k, at_once):
    monkeypatch.setattr("cuda_kattr.maxsim._top_k._SCORES_AT_ONCE", at_once)
    values = torch.tensor([2, 5, np.nan, 5, -1, 0, 9, 5, 2, 7])
    docs = values[:, None, None].expand(10, 3, 32).to(device, torch.float16).contiguous()
    queries = torch.tensor([1, -1])[:, None, None].expand(2, 1, 32).to(device, torch.float16) / 32
    scores, indices = top_k(queries, docs, k, doc_lengths=[3] * 9 + [0])
    assert indices.tolist() == [[6, 1, 3, 7, 0, 8, 5, 4, 9, 2][:k], [4, 5, 0, 8, 1, 3, 7, 6, 9, 2][:k]]
    assert_close(scores, maxsim(queries, docs, doc_lengths=[3] * 9 + [0]).gather(1, indices).cpu().double(), 0)


def test_top_k_of_nothing(device):
    scores, indices = top_k(torch.ones(4, 32, device=device), torch.ones(0, 4, 32, device=device), 3)
    assert scores.shape == indices.shape == (0,)
