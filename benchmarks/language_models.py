"""Scoring a language model, beside batched `transformers` on the same prompts and cores.

    python benchmarks/language_models.py [OWNER/NAME]

It needs the extras `language` and `bench`, and an idle machine. Both sides use float32, and each
time is the least of two runs after a first. The peer takes its best of three batch sizes.
"""

import sys
import timeit
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import transformers

import icljax
from icljax.language import Template
from icljax.tasks import Linear, MarkovChain, Prototype

TEMPLATE, BATCHES = Template(), (8, 16, 32)


def seconds(run: Callable[[], Any]) -> float:
    """The first run compiles, or warms the caches."""
    return min(timeit.repeat(run, repeat=3, number=1)[1:])


class Peer:
    """What a careful user of `transformers` would write for each kind of task."""

    def __init__(self, name: str) -> None:
        self.model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side="left")
        self.tokenizer.pad_token = self.tokenizer.eos_token
        self.letters = torch.tensor([self.tokenizer.encode(f" {c}")[0] for c in "ABC"])

    def _shares(self, hidden: Any, count: int) -> np.ndarray:
        """It reads out only the labels' tokens."""
        read_out = self.model.get_output_embeddings().weight[self.letters[:count]]
        return (hidden @ read_out.T).softmax(-1).numpy()

    def chains(self, task: Any, prompts: Any, batch: int) -> np.ndarray:
        """One pass answers at every position."""
        ids = self.letters[torch.tensor(prompts.x[..., 0])].split(batch)
        passes = (self.model.base_model(part, use_cache=False)[0] for part in ids)
        return np.concatenate([self._shares(hidden, 2) for hidden in passes])

    def classes(self, task: Any, prompts: Any, batch: int) -> np.ndarray:
        """One pass over the longest prompt answers after every number of examples."""
        pairs = zip(prompts.x, prompts.y.argmax(-1), strict=True)
        texts, found = [TEMPLATE.write(task, x[:-1], y[:-1], x[-1]) for x, y in pairs], []
        for first in range(0, len(texts), batch):
            given = self.tokenizer(texts[first : first + batch], padding=True, padding_side="right")
            ids = torch.tensor(given["input_ids"])
            hidden = self.model.base_model(ids, use_cache=False)[0]
            asked = (ids == self.tokenizer.encode(":")[0]).nonzero()[1::2]
            found.append(self._shares(hidden[asked[:, 0], asked[:, 1]], 3))
        return np.concatenate(found).reshape(len(texts), -1, 3)

    def numbers(self, task: Any, prompts: Any, batch: int) -> np.ndarray:
        """`generate` with its cache, on batches of like length, after the longest context."""
        texts = [
            TEMPLATE.write(task, x[:-1], y[:-1, 0], x[-1])
            for x, y in zip(*prompts[:2], strict=True)
        ]
        stop, found = self.tokenizer.encode("\n")[0], []
        for first in range(0, len(texts), batch):
            given = self.tokenizer(texts[first : first + batch], padding=True, return_tensors="pt")
            options = {"max_new_tokens": 10, "eos_token_id": stop, "pad_token_id": stop}
            written = self.model.generate(**given, do_sample=False, **options)
            found += self.tokenizer.batch_decode(written[:, given["input_ids"].shape[1] :])
        return np.array([TEMPLATE.number(task, text.strip()) for text in found], float)[:, None]


def main(name: str = "openai-community/gpt2") -> None:
    """Prints both times for each task, and the share of answers that agree."""
    ours, peer = icljax.load(f"hf:{name}"), Peer(name)
    for theirs, task, n in (
        (peer.chains, MarkovChain(points=64), None),
        (peer.classes, Prototype(classes=3, points=9), None),
        (peer.numbers, Linear(dim=2, points=9), 8),
    ):
        options = {"prompts": 32, "n": n, "references": False, "keep": True}
        results = icljax.evaluate({"ours": ours}, task, **options)
        with torch.inference_mode():
            wanted = theirs(task, results.prompts, BATCHES[0])
            times = [seconds(lambda b=b: theirs(task, results.prompts, b)) for b in BATCHES]  # noqa: B023
        took = seconds(lambda: icljax.evaluate(ours, task, **options))  # noqa: B023
        same = np.isclose(results.predictions["ours"], wanted, atol=1e-3).mean()
        print(f"{theirs.__name__}: icljax {took:.2f} s, peer {min(times):.2f} s, {same:.0%} agree")


if __name__ == "__main__":
    del sys.path[0]  # transformers would take kernels.py in this folder for a package of its own.
    main(*sys.argv[1:])
