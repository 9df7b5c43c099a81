"""The examples that download real weights, against PyTorch."""

import functools
import subprocess
import sys
import wave
from itertools import islice
from pathlib import Path

import numpy as np
import pytest

pytestmark = pytest.mark.models

EXAMPLES = Path(__file__).parents[2] / "examples"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


def output_of(script, *arguments):
    command = [sys.executable, EXAMPLES / script, *arguments, "--device", "cpu"]
    return subprocess.check_output(command, text=True)


@pytest.mark.backends("cpu")
def test_speak_writes_seconds_of_sound(tmp_path):
    output_of("speak.py", "Good morning to you all.", "--output", tmp_path / "speech.wav")
    with wave.open(str(tmp_path / "speech.wav")) as file:
        samples = np.frombuffer(file.readframes(file.getnframes()), np.int16)
        assert 1 < samples.size / file.getframerate() < 4
    assert samples.std() > 500


@functools.cache
def resnet_reference():
    import torch
    import transformers

    from examples import classify

    model = transformers.ResNetForImageClassification.from_pretrained(classify.MODEL)
    pixels = classify.load_pixels(None)
    with torch.no_grad():
        return pixels, model(torch.from_numpy(pixels)).logits.numpy(), model.config.id2label


def test_resnet_matches_pytorch(device):
    from examples import classify

    pixels, expected, labels = resnet_reference()
    logits = classify.compute_logits(pixels, device, "float32")
    error = np.linalg.norm(logits - expected) / np.linalg.norm(expected)
    print(f"relative error {error:.1e}")
    assert error < 1e-5
    assert "cat" in labels[int(logits.argmax())]


def test_classify_reads_a_sideways_photo_with_transparency(tmp_path):
    import skimage.data
    from PIL import ExifTags, Image

    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    sideways = Image.fromarray(np.rot90(skimage.data.chelsea())).convert("RGBA")
    sideways.save(tmp_path / "photo.png", exif=exif)
    labels = output_of("classify.py")
    assert "cat" in labels.splitlines()[0]
    assert output_of("classify.py", tmp_path / "photo.png") == labels


@pytest.mark.backends("cpu", "vulkan")
def test_embeddings_do_not_depend_on_padding(device):
    from examples import search

    embed = search.Embedder(device)
    together = embed([search.SENTENCES[0], " ".join(search.SENTENCES)])
    np.testing.assert_allclose(together[:1], embed(search.SENTENCES[:1]), atol=1e-5)


def test_search_finds_the_related_sentence():
    assert "dough" in output_of("search.py", "How do I bake bread?").splitlines()[0]
    assert "rain" in output_of("search.py", "Will I need an umbrella?").splitlines()[0]


@functools.cache
def smollm2_reference():
    import torch
    import transformers

    chat = [{"role": "user", "content": "Tell me a story about a lighthouse."}]
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOLLM2)
    inputs = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
    model = transformers.AutoModelForCausalLM.from_pretrained(SMOLLM2, dtype=torch.float32)
    tokens = model.generate(**inputs, max_new_tokens=32, do_sample=False)[0].tolist()
    assert tokens[:-32] == inputs["input_ids"][0].tolist()
    return tokens[:-32], tokens[-32:]


@pytest.mark.backends("cpu", "vulkan")
def test_greedy_decoding_matches_transformers(device):
    from huggingface_hub import snapshot_download

    from examples import llama

    prompt, expected = smollm2_reference()
    folder = snapshot_download(SMOLLM2, allow_patterns=["config.json", "model.safetensors"])
    decoder = llama.Decoder(llama.read_checkpoint(Path(folder)), len(prompt) + 32, device)
    assert list(islice(decoder.generate(prompt), 32)) == expected


def test_generate_answers():
    assert "Paris" in output_of("generate.py", "What is the capital of France?", "--tokens", "16")


@pytest.mark.backends("cpu")
def test_a_hugging_face_model_says_the_same_on_dmlx():
    eager, compiled = output_of("hugging_face.py", "--tokens", "8").splitlines()
    assert eager.partition(": ")[2] == compiled.partition(": ")[2] != ""
