"""Reads text aloud into a WAV file, with a Piper voice.

It needs `pip install piper-tts`, which turns the text into phonemes and is under the GPL. The first
run downloads the voice en_US-ljspeech-medium (60 MB) of rhasspy/piper-voices from huggingface.co.
"""

import argparse
import json
import wave
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from piper.phoneme_ids import phonemes_to_ids
from piper.phonemize_espeak import EspeakPhonemizer

import dmlx

VOICES, VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
PAUSE_SECONDS = 0.2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", nargs="?", default="Hello there. Each sentence has its own length.")
    parser.add_argument("--output", default="speech.wav")
    parser.add_argument("--seed", type=int, help="repeat the same intonation")
    parser.add_argument("--device", help="such as cpu, vulkan or directml:1 (default: the best)")
    arguments = parser.parse_args()

    config = json.loads(Path(hf_hub_download(VOICES, f"{VOICE}.json")).read_bytes())
    model = dmlx.from_onnx(hf_hub_download(VOICES, VOICE), arguments.device, seed=arguments.seed)
    scales = [config["inference"][name] for name in ("noise_scale", "length_scale", "noise_w")]
    rate = config["audio"]["sample_rate"]

    with wave.open(arguments.output, "wb") as file:
        file.setparams((1, 2, rate, 0, "NONE", ""))
        for phonemes in EspeakPhonemizer().phonemize(config["espeak"]["voice"], arguments.text):
            ids = phonemes_to_ids(phonemes, config["phoneme_id_map"])
            audio = model(input=[ids], input_lengths=[len(ids)], scales=scales).ravel()
            audio = np.pad(audio.clip(-1, 1), (0, int(PAUSE_SECONDS * rate)))
            file.writeframes((audio * 32767).astype(np.int16).tobytes())
        print(f"{arguments.output}: {file.getnframes() / rate:.1f} seconds")


if __name__ == "__main__":
    main()
