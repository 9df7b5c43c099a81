"""Published models at full size, with random weights, against eager PyTorch."""

import pytest
import torch
import transformers as hf
from benchmarks.models import SMOLLM2_135M, build

pytestmark = [pytest.mark.models, pytest.mark.backends("cpu", "vulkan")]


def images(side):
    return lambda n: {"pixel_values": torch.randn(n, 3, side(n), side(n))}


def tokens(n):
    mask = torch.ones(n, 9 * n, dtype=torch.int64)
    mask[0, -2:] = 0
    return {"input_ids": torch.randint(30_000, mask.shape), "attention_mask": mask}


def speech(n):
    ids = torch.randint(30_000, (n, 3 * n))
    return {"input_features": torch.randn(n, 80, 3000), "decoder_input_ids": ids}


def whisper_tiny():
    sizes = {"layers": 4, "attention_heads": 6, "ffn_dim": 1536}
    both = {f"{part}_{name}": n for part in ("encoder", "decoder") for name, n in sizes.items()}
    config = hf.WhisperConfig(d_model=384, tie_word_embeddings=False, init_std=0.05, **both)
    return hf.WhisperForConditionalGeneration(config)


# With random weights, a model whose embeddings are tied would only repeat its last token.
MODELS = {
    "resnet50": (lambda: build("resnet50").model, images(lambda n: 32 * n + 160)),
    "vit": (lambda: build("vit").model, images(lambda _: 224)),
    "bert": (lambda: build("bert").model, tokens),
    "gpt2": (lambda: hf.GPT2LMHeadModel(hf.GPT2Config(tie_word_embeddings=False)), tokens),
    "whisper": (whisper_tiny, speech),
    "smollm2": (
        lambda: hf.LlamaForCausalLM(
            hf.LlamaConfig(**SMOLLM2_135M | {"tie_word_embeddings": False})
        ),
        tokens,
    ),
}


@pytest.mark.parametrize("name", MODELS)
@torch.no_grad()
def test_it_matches_eager_at_two_sizes(name, device, compile_with_dmlx):
    make, inputs = MODELS[name]
    model = make().eval()
    compiled = compile_with_dmlx(model, device, dynamic=True, fullgraph=True)
    for given in (inputs(2), inputs(3)):
        expected = model(**given)[0]
        assert (compiled(**given)[0] - expected).norm() < 1e-4 * expected.norm()
    assert [each.statistics.translations for each in compile_with_dmlx.models] == [1]


@pytest.mark.parametrize("name", ["gpt2", "whisper", "smollm2"])
def test_generate_gives_the_same_tokens(name, device, compile_with_dmlx):
    make, inputs = MODELS[name]
    given = {key: x[-1:] for key, x in inputs(2).items() if key != "decoder_input_ids"}
    model, options = make().eval(), {"min_new_tokens": 12, "max_new_tokens": 12, "do_sample": False}
    expected = model.generate(**given, **options)
    assert len(set(expected[0, -12:].tolist())) > 1
    model.forward = compile_with_dmlx(model.forward, device)
    assert model.generate(**given, **options).tolist() == expected.tolist()
    assert 0 < sum(each.statistics.translations for each in compile_with_dmlx.models) <= 3
