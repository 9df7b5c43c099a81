"""Small random-weight models from `transformers`, against eager PyTorch."""

import pytest
import torch
import transformers as hf

SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
SMALL |= {"intermediate_size": 24, "initializer_range": 0.3}


def tokens(n):
    mask = torch.ones(n, 3 * n, dtype=torch.int64)
    mask[0, -2:] = 0
    return {"input_ids": torch.randint(40, (n, 3 * n)), "attention_mask": mask}


def resnet():
    config = hf.ResNetConfig(embedding_size=8, hidden_sizes=[16], depths=[1])
    return hf.ResNetModel(config), lambda n: {"pixel_values": torch.randn(n, 3, 9 * n, 8 * n + 1)}


def vit():
    model = hf.ViTModel(hf.ViTConfig(**SMALL, image_size=16, patch_size=8))
    return model, lambda n: {"pixel_values": torch.randn(n, 3, 16, 16)}


def bert():
    return hf.BertModel(hf.BertConfig(**SMALL, vocab_size=40)), tokens


def gpt2():
    config = hf.GPT2Config(n_embd=16, n_layer=1, n_head=2, vocab_size=40, initializer_range=0.3)
    return hf.GPT2LMHeadModel(config), tokens


def llama():
    config = hf.LlamaConfig(**SMALL, vocab_size=40, num_key_value_heads=1, eos_token_id=None)
    return hf.LlamaForCausalLM(config), tokens


def whisper():
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 24}
    config = hf.WhisperConfig(
        **{f"{part}_{name}": n for part in ("encoder", "decoder") for name, n in sizes.items()},
        **{f"{name}_token_id": 1 for name in ("pad", "bos", "eos", "decoder_start")},
        d_model=16,
        vocab_size=40,
        num_mel_bins=8,
        max_source_positions=10,
        init_std=0.3,
    )
    return hf.WhisperForConditionalGeneration(config), lambda n: {
        "input_features": torch.randn(n, 8, 20),
        "decoder_input_ids": torch.randint(40, (n, 3 * n)),
    }


def t5():
    config = hf.T5Config(vocab_size=40, d_model=16, d_kv=8, d_ff=24, num_layers=1, num_heads=2)
    return hf.T5ForConditionalGeneration(config), lambda n: {
        **tokens(n),
        "decoder_input_ids": torch.randint(40, (n, 2 * n + 1)),
    }


def swin():
    config = hf.SwinConfig(image_size=16, patch_size=2, embed_dim=8, window_size=2)
    config.depths, config.num_heads, config.num_layers = [2], [2], 1
    return hf.SwinModel(config), lambda n: {"pixel_values": torch.randn(n, 3, 16, 16)}


def convnext():
    config = hf.ConvNextConfig(num_stages=2, hidden_sizes=[8, 16], depths=[1, 1])
    config.layer_scale_init_value = 1.0
    return hf.ConvNextModel(config), lambda n: {"pixel_values": torch.randn(n, 3, 16 * n, 24)}


def wav2vec2():
    stem = {"conv_dim": (8, 8), "conv_stride": (5, 2), "conv_kernel": (10, 3)}
    places = {"num_conv_pos_embeddings": 4, "num_conv_pos_embedding_groups": 2}
    model = hf.Wav2Vec2Model(hf.Wav2Vec2Config(**SMALL, **stem, **places))
    return model, lambda n: {"input_values": torch.randn(n, 50 * n)}


def fnet():
    config = hf.FNetConfig(vocab_size=40, hidden_size=16, num_hidden_layers=1, intermediate_size=24)
    return hf.FNetModel(config), lambda n: {"input_ids": torch.randint(40, (n, 6))}


def mamba():
    config = hf.MambaConfig(vocab_size=40, hidden_size=8, num_hidden_layers=1, use_cache=False)
    return hf.MambaForCausalLM(config), lambda n: {"input_ids": torch.randint(40, (n, 4))}


def mixtral():
    experts = {"num_local_experts": 3, "num_key_value_heads": 1}
    return hf.MixtralForCausalLM(hf.MixtralConfig(**SMALL, **experts, vocab_size=40)), tokens


def slow(*values):
    return [pytest.param(value, marks=pytest.mark.models) for value in values]


@pytest.mark.backends("cpu", "vulkan", "directml:0")
@pytest.mark.parametrize("make", [bert, *slow(resnet, vit, gpt2, llama, whisper)])
@torch.no_grad()
def test_a_model_matches_eager_at_two_sizes(make, device, compile_with_dmlx):
    model, inputs = make()
    compiled = compile_with_dmlx(model.eval(), device, dynamic=True, fullgraph=True)
    for given in (inputs(2), inputs(3)):
        torch.testing.assert_close(compiled(**given)[0], model(**given)[0], rtol=1e-4, atol=1e-4)
    statistics = [each.statistics for each in compile_with_dmlx.models]
    assert {each.translations for each in statistics} == {1}, statistics


@pytest.mark.backends("cpu")
@pytest.mark.parametrize("make", [llama, *slow(gpt2, whisper)])
def test_generate_gives_the_same_tokens(make, device, compile_with_dmlx):
    model, inputs = make()
    given = {name: x[-1:] for name, x in inputs(2).items() if name != "decoder_input_ids"}
    options = {"min_new_tokens": 8, "max_new_tokens": 8, "do_sample": False}
    expected = model.eval().generate(**given, **options)
    model.forward = compile_with_dmlx(model.forward, device)
    assert model.generate(**given, **options).tolist() == expected.tolist()
    assert 0 < sum(each.statistics.translations for each in compile_with_dmlx.models) <= 3


@pytest.mark.models
@pytest.mark.filterwarnings("ignore:Dynamo detected a call to a `functools.lru_cache`")
@pytest.mark.parametrize(
    "make",
    [resnet, vit, bert, gpt2, llama, whisper, t5, swin, convnext, wav2vec2, fnet, mamba, mixtral],
)
def test_gradients_match_eager(make, device, compile_with_dmlx):
    model, inputs = make()
    compiled = compile_with_dmlx(model.train(make is resnet), device)
    parameters = [x for x in model.parameters() if x.requires_grad]
    for given in (inputs(2), inputs(3)):
        ours, theirs = (
            torch.autograd.grad(run(**given)[0].sin().mean(), parameters, materialize_grads=True)
            for run in (compiled, model)
        )
        torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=1e-5)


@torch.no_grad()
def test_a_loaded_checkpoint_is_compiled_in(tmp_path, compile_with_dmlx):
    bert()[0].save_pretrained(tmp_path)
    model = hf.BertModel.from_pretrained(tmp_path)
    compiled, x = compile_with_dmlx(model.pooler), torch.randn(2, 3, 16)
    for _ in range(2):
        torch.testing.assert_close(compiled(x), model.pooler(x))
        model.pooler.dense.weight.data[3, 4] += 1
    assert len(compile_with_dmlx.models[0]._baker._positions) == 2
