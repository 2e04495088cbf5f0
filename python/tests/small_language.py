"""A small language model beside its transformers original, and texts of unequal length for it."""

from pathlib import Path
from typing import Any

import torch
import transformers
from language_models import GPT2, LLAMA, random_network
from test_tokenizers import vocabulary

import backdrive

TEXTS = ["The cafe in Paris", "the", "covid, the vid"]
CROSS_ENTROPY = torch.nn.functional.cross_entropy


class Language:
    """A GPT-2, whose tokenizer has no `pad_token`, or a Llama, which pads on the left and adds a space to a text."""

    def __init__(self, family: str, folder: Path) -> None:
        if family == "gpt2":
            self.tokenizer: Any = transformers.GPT2Tokenizer(**vocabulary("bytes"))
        else:
            self.tokenizer = transformers.LlamaTokenizer(**vocabulary("letters"), add_bos_token=True)
        self.tokenizer.save_pretrained(folder)
        self.network = random_network((GPT2 if family == "gpt2" else LLAMA) | {"vocab_size": len(self.tokenizer)})
        self.network.save_pretrained(folder)
        self.network.double()
        self.folder = folder
        self.model = backdrive.load(folder)
        self.paris = self.ids("the Paris")[-1]

    def ids(self, text: str) -> list[int]:
        return list(self.tokenizer(text).input_ids)

    def logits(self, text: str) -> Any:
        return self.network(torch.tensor([self.ids(text)])).logits[0]

    def loss_of_saying(self, say: str) -> float:
        """With each text alone, so that no padding plays a part."""
        rows, labels = [], []
        for text in TEXTS:
            own = len(self.ids(text))
            rows.append(self.logits(text + say)[own - 1 : -1])
            labels += self.ids(text + say)[own:]
        return float(CROSS_ENTROPY(torch.cat(rows), torch.tensor(labels)))
