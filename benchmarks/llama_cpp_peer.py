"""llama.cpp as a peer, through its C interface, with the interface of examples/llama.py's Decoder.

Install llama-cpp-python from source, so that it is built for this processor.
"""

import ctypes
import re
import weakref
from collections.abc import Sequence
from pathlib import Path

import gguf
import llama_cpp as api
import numpy as np
from examples.llama import Checkpoint

BATCH = 512  # its default

_quiet = api.llama_log_callback(lambda level, text, data: None)
api.llama_log_set(_quiet, None)
api.llama_backend_init()


def write_gguf(checkpoint: Checkpoint, path: Path) -> None:
    """In float32 and with no tokeniser, as the callers bring token numbers."""
    config = checkpoint.config
    heads, key_heads = config["num_attention_heads"], config["num_key_value_heads"]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(key_heads)
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, stored in checkpoint.arrays.items():
        array = np.asarray(stored, np.float32)
        if found := re.search(r"\.([qk])_proj\.", name):
            # It rotates neighbours, where the checkpoint pairs the two halves of a head.
            halves = array.reshape(heads if found[1] == "q" else key_heads, 2, -1, array.shape[1])
            array = halves.swapaxes(1, 2).reshape(array.shape)
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), array)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def quantize(source: Path, target: Path) -> None:
    """As `llama-quantize SOURCE TARGET Q4_0`, which keeps more bits for the output's weights."""
    options = api.llama_model_quantize_default_params()
    options.ftype = api.LLAMA_FTYPE_MOSTLY_Q4_0
    if api.llama_model_quantize(bytes(source), bytes(target), ctypes.byref(options)):
        raise RuntimeError(f"llama.cpp cannot quantise {source}")


def _free(batch: object, context: object, model: object) -> None:
    api.llama_batch_free(batch)
    api.llama_free(context)
    api.llama_model_free(model)


class Decoder:
    def __init__(
        self, path: Path, context: int, threads: int, flash: bool, every_logit: bool = False
    ) -> None:
        model = api.llama_model_load_from_file(bytes(path), api.llama_model_default_params())
        if not model:
            raise RuntimeError(f"llama.cpp cannot load {path}")
        options = api.llama_context_default_params()
        options.n_ctx, options.n_batch, options.n_ubatch = context, BATCH, BATCH
        options.n_threads = options.n_threads_batch = threads
        options.flash_attn_type = int(flash)
        self._context = api.llama_init_from_model(model, options)
        self._memory = api.llama_get_memory(self._context)
        self._batch = api.llama_batch_init(BATCH, 0, 1)
        self._vocabulary = api.llama_vocab_n_tokens(api.llama_model_get_vocab(model))
        self._every_logit = every_logit
        weakref.finalize(self, _free, self._batch, self._context, model)

    def read(self, tokens: Sequence[int], position: int) -> int:
        api.llama_memory_seq_rm(self._memory, 0, position, -1)
        batch = self._batch
        for start in range(0, len(tokens), BATCH):
            part = tokens[start : start + BATCH]
            batch.n_tokens = len(part)
            for i, token in enumerate(part):
                batch.token[i], batch.pos[i] = token, position + start + i
                batch.n_seq_id[i], batch.seq_id[i][0] = 1, 0
                batch.logits[i] = self._every_logit or i == len(part) - 1
            if api.llama_decode(self._context, batch):
                raise RuntimeError("llama_decode failed")
        shape = (len(part) if self._every_logit else 1, self._vocabulary)
        self._logits = np.ctypeslib.as_array(api.llama_get_logits(self._context), shape)
        return int(self._logits[-1].argmax())

    def read_logits(self) -> np.ndarray:
        return self._logits.copy() if self._every_logit else self._logits[0].copy()
