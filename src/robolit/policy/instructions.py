"""Reads a rewording as the trained instruction that it means, and refuses text that means none."""

import re
import shutil
from collections.abc import Callable, Sequence
from functools import cache, cached_property, lru_cache
from itertools import product
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from robolit.errors import RobolitError, UnknownInstruction
from robolit.hosts.weights import fetch, from_pretrained, loading

# Phrases -> (phrases, width) vectors of unit length.
type Embed = Callable[[Sequence[str]], Tensor]

MODEL_FILES = ("config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json")
PHRASE_WORDS = 4
MAX_WORDS = 200
SHORTLIST = 16
# These are in cosines of all-MiniLM-L6-v2.
MATCH = 0.5  # what the words of an instruction must reach on average
SKIP_COST = 0.4  # for each word of the text between two matches
SENTENCE_WEIGHT, MIN_LEAD = 2.0, 0.08
ARTICLES = {"the", "a", "an"}  # They would match each other wherever they stand.
_FORBIDS = re.compile(r"\b(?:do not|don t|dont|never|stop|must not|should not|not to)\b(?! forget)")


@cache
def sentence_model_files(name: str) -> list[Path]:
    """The files of a sentence model, given as a folder or a Hub id. They are downloaded if need be."""
    source = fetch(name, *MODEL_FILES)
    files = [source / file for file in MODEL_FILES]
    for file in (file for file in files if not file.is_file()):
        raise RobolitError(f"The reader {name} has no {file.name}. Name a sentence model, or pass --reader none.")
    return files


def save_sentence_model(name: str, folder: Path) -> None:
    """Copies a sentence model into a new folder, so that a checkpoint needs no download."""
    folder.mkdir(parents=True)
    for file in sentence_model_files(name):
        shutil.copyfile(file, folder / file.name)


class SentenceModel:
    """The mean of a text encoder's last layer. It is loaded when it is first used."""

    def __init__(self, source: str | Path) -> None:
        self._source = source

    @cached_property
    def _parts(self) -> tuple[Callable, Callable]:
        from transformers import AutoModel, AutoTokenizer

        with loading(self._source):
            tokenizer = AutoTokenizer.from_pretrained(self._source, trust_remote_code=False)
            return tokenizer, from_pretrained(AutoModel, self._source, trust_remote_code=False).eval()

    @torch.no_grad()
    def __call__(self, phrases: Sequence[str]) -> Tensor:
        (tokenizer, model), vectors = self._parts, []
        for first in range(0, len(phrases), 256):
            tokens = tokenizer(list(phrases[first : first + 256]), padding=True, truncation=True, return_tensors="pt")
            vectors.append((model(**tokens).last_hidden_state * tokens["attention_mask"][..., None]).sum(dim=1))
        return functional.normalize(torch.cat(vectors), dim=1)


def _plain(text: str) -> str:
    return " ".join(word for word in re.findall(r"[^\W_]+", text.casefold()) if word not in ARTICLES)


def _align(likeness: np.ndarray) -> float:
    """The best sum of cosines when an instruction's words, alone or in pairs, are matched in order to a text's phrases.

    Words of the text before the first match and after the last are free. A word without a match counts as 0.

    Args:
        likeness: Cosines of shape (the instruction's words, 2, the text's words, PHRASE_WORDS), between the phrases
            of one word and more that end at each word.
    """
    best = np.zeros((len(likeness) + 1, likeness.shape[2] + 1))  # by how many words of each are used up
    skipped = SKIP_COST * np.arange(best.shape[1])
    for used, cosines in enumerate(likeness, start=1):
        row = best[used - 1].copy()
        for own, length in product(range(1, min(2, used) + 1), range(1, PHRASE_WORDS + 1)):
            gain = own * cosines[own - 1, length - 1 :, length - 1]
            row[length:] = np.maximum(row[length:], best[used - own, :-length] + gain)
        best[used] = np.maximum.accumulate(row + skipped) - skipped
    return float(best[-1].max())


class InstructionReader:
    """Matches text to a policy's trained instructions, word by word.

    Whole sentences that differ in one word have almost the same embedding, and small talk drowns that word. So each
    word of an instruction is matched, in order, to the phrase of the text that is nearest in meaning.

    Args:
        trained: The instructions that the policy knows.
        embed: A sentence model. Text that is a trained instruction, but for case, articles and punctuation, does not
            need it.
    """

    def __init__(self, trained: Sequence[str], embed: Embed) -> None:
        self.trained, self._embed = list(trained), embed
        self._by_plain = {_plain(instruction): instruction for instruction in trained}
        self._judged = lru_cache(maxsize=1024)(self._judge)
        self._encoded = lru_cache(maxsize=256)(self._encode)

    def __call__(self, text: str) -> str:
        """The trained instruction that `text` means.

        Raises:
            UnknownInstruction: If it is near none of them, is as near to two, or forbids the task.
        """
        if text in self.trained:
            return text
        found, reason = self._judged(_plain(text))
        if reason:
            listed = "; ".join(self.trained[:12]) + "; ..." * (len(self.trained) > 12)
            raise UnknownInstruction(f"The instruction {text[:200]!r} {reason}. The policy was trained on: {listed}.")
        return self._by_plain[found]

    @cached_property
    def _sentences(self) -> Tensor:
        return self._embed(self._worded)

    @cached_property
    def _worded(self) -> list[str]:
        return [plain for plain in self._by_plain if plain]

    def _judge(self, text: str) -> tuple[str, str]:
        """The plain form of the instruction, or why there is none."""
        if text in self._by_plain:
            return text, ""
        if len(text.split()) > MAX_WORDS:
            return "", f"has more than {MAX_WORDS} words"
        if not text or not (candidates := self._worded):
            return "", "is near none that the policy knows"
        nearest = (self._sentences @ self._embed([text])[0]).topk(min(SHORTLIST, len(candidates))).indices
        ranked = sorted((candidates[i] for i in nearest), key=lambda candidate: -self._score(candidate, text))
        best, rivals = ranked[0], ranked[1:2]
        if (coverage := self._matched(best, text) / len(best.split())) < MATCH:
            return "", "is near none that the policy knows"
        if set(_FORBIDS.findall(text)) - set(_FORBIDS.findall(best)):
            return "", "forbids something, and the policy can only be told what to do"
        for rival in rivals:
            lead, full_lead = (self._score(best, said) - self._score(rival, said) for said in (text, best))
            # Text that keeps most of the wording, and still hardly leads, has changed the part that matters.
            if lead < max(min(MIN_LEAD, full_lead / 2), (coverage - MATCH) * full_lead):
                return "", f"is about as near to {best!r} as to {rival!r}"
        return best, ""

    def _encode(self, plain: str) -> tuple[np.ndarray, np.ndarray]:
        """The whole text's vector, and (words, PHRASE_WORDS, width) for the phrases that end at each word."""
        words = plain.split()
        phrases = [" ".join(words[:end][-n:]) for end in range(1, len(words) + 1) for n in range(1, PHRASE_WORDS + 1)]
        return self._embed([plain])[0].numpy(), self._embed(phrases).unflatten(0, (-1, PHRASE_WORDS)).numpy()

    def _matched(self, instruction: str, text: str) -> float:
        return _align(np.tensordot(self._encoded(instruction)[1][:, :2], self._encoded(text)[1], (2, 2)))

    def _score(self, instruction: str, text: str) -> float:
        """Each word must earn MATCH, so a longer instruction wins only if the text has its further words."""
        whole = float(self._encoded(instruction)[0] @ self._encoded(text)[0])
        return self._matched(instruction, text) - MATCH * len(instruction.split()) + SENTENCE_WEIGHT * whole
