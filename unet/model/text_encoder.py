"""A pretrained language model. Frozen, it embeds each box's text. For fine-tuning, it gives tokens and its network."""

import json
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch.nn.utils.rnn import pad_sequence

from unet.errors import InputError, brief_reason
from unet.model.blank import blank_weights
from unet.process import without_telemetry
from unet.structures.text_rows import EMBEDDING_SCALE, encode_texts, encode_tokens

MOST_TOKENS = 48
_MOST_CHARACTERS = 1000  # more than those tokens can hold
_TEXTS_AT_ONCE = 256


class TextEncoder:
    """`stored` is plain data that checkpoints carry, so using a model needs no download and runs no foreign code.

    Fine-tuned weights are not in it, but among the model's.
    """

    @without_telemetry()
    def __init__(self, stored: dict[str, Any]) -> None:
        _require_extra()
        from tokenizers import Tokenizer
        from transformers import AutoConfig, AutoModel

        self.fine_tuned: bool = stored.get("fine_tuned", False)
        self.stored = stored | {"weights": {}} if self.fine_tuned else stored
        config = AutoConfig.for_model(**json.loads(stored["config"]))
        with blank_weights():
            attention = "sdpa" if self.fine_tuned else "eager"
            self.network = AutoModel.from_config(
                config, dtype=torch.float32, attn_implementation=attention, trust_remote_code=False
            )
        self.network.load_state_dict(stored["weights"], strict=not self.fine_tuned)
        self.network.eval().requires_grad_(False)
        self._tokenizer = Tokenizer.from_str(stored["tokenizer"])
        self._tokenizer.enable_truncation(MOST_TOKENS)
        self._tokenizer.no_padding()
        self._padding = config.pad_token_id or 0
        self.width: int = config.hidden_size

    @classmethod
    @without_telemetry()
    def fetch(cls, name: str, fine_tuned: bool = False) -> Self:
        """From the Hugging Face hub, or from a folder."""
        _require_extra()
        from transformers import AutoModel, AutoTokenizer, logging

        if name.startswith((".", "/", "~")) and not Path(name).is_dir():
            raise InputError(f"UNet.text_encoder = {name!r}: no such folder. Name a folder, or a model on the hub.")
        logging.disable_progress_bar()
        try:
            source = _cached_folder(name) or name
            network: Any = AutoModel.from_pretrained(source, dtype=torch.float16, trust_remote_code=False)
            tokenizer: Any = AutoTokenizer.from_pretrained(source, trust_remote_code=False)
            encoder = cls(
                {
                    "config": network.config.to_json_string(),
                    "tokenizer": tokenizer.backend_tokenizer.to_str(),
                    "weights": dict(network.state_dict()),
                    "fine_tuned": fine_tuned,
                }
            )
            encoder._try()
        except Exception as error:  # the hub, safetensors and transformers each raise their own types
            reason = brief_reason(error)
            raise InputError(
                f"Cannot use UNet.text_encoder = {name!r}: {reason}\nName a BERT-like model on the Hugging Face hub, "
                "such as 'sentence-transformers/all-MiniLM-L6-v2', or a folder that holds one, or set it to None."
            ) from error
        return encoder

    def __deepcopy__(self, memo: object) -> Self:
        return self  # it never changes, so the copies of a model share it

    def encode(self, texts: Sequence[str], device: torch.device) -> NDArray[np.uint8]:
        """Each text's bytes, then its tokens, or its embedding as `width` signed bytes. An empty text is all zeros."""
        cleaned = [text.strip()[:_MOST_CHARACTERS].encode(errors="replace").decode() for text in texts]
        if self.fine_tuned:
            tokens = [self._tokenizer.encode(text, add_special_tokens=False).ids for text in cleaned]
            return np.hstack([encode_texts(texts), encode_tokens(tokens)])
        embeddings = np.zeros((len(texts), self.width), np.int8)
        rows = sorted((row for row, text in enumerate(cleaned) if text), key=lambda row: len(cleaned[row]))
        for start in range(0, len(rows), _TEXTS_AT_ONCE):
            part = rows[start : start + _TEXTS_AT_ONCE]
            embeddings[part] = self._embeddings([cleaned[row] for row in part], device)
        return np.hstack([encode_texts(texts), embeddings.view(np.uint8)])

    def _try(self) -> None:
        """Raises unless the network takes what it will be given."""
        self.encode(["Total"], torch.device("cpu"))
        if self.fine_tuned:
            tokens, heads = torch.ones(1, 2, dtype=torch.long), self.network.config.num_attention_heads
            self.network(input_ids=tokens, position_ids=tokens, attention_mask=torch.zeros(1, heads, 2, 2))

    @torch.inference_mode()
    def _embeddings(self, texts: list[str], device: torch.device) -> NDArray[np.int8]:
        """The direction of the tokens' mean."""
        # One by one: the threads of `encode_batch` would not survive a loader worker's fork.
        rows = [torch.tensor(self._tokenizer.encode(text).ids) for text in texts]
        padded = pad_sequence(rows, batch_first=True, padding_value=-1).to(device)
        tokens, present = padded.where(padded >= 0, self._padding), (padded >= 0).long()
        states = self.network.to(device)(input_ids=tokens, attention_mask=present).last_hidden_state
        embeddings = F.normalize((states * present[..., None]).sum(1)) * self.width**0.5
        return (embeddings * EMBEDDING_SCALE).round().clamp(-127, 127).to(torch.int8).cpu().numpy()


def _cached_folder(name: str) -> Path | None:
    """Where the cache holds all of a model, which can then be read without asking the hub."""
    from huggingface_hub import try_to_load_from_cache

    if Path(name).is_dir():
        return None
    files = [try_to_load_from_cache(name, file) for file in ("config.json", "model.safetensors", "tokenizer.json")]
    return Path(str(files[0])).parent if all(isinstance(file, str) for file in files) else None


def _require_extra() -> None:
    if find_spec("transformers") is None:
        raise InputError("UNet.text_encoder needs transformers. Install the extra: pip install 'joint-unet[text]'")
