"""What the examples share: a folder's paragraphs, and a small pretrained model that reads them."""

from pathlib import Path

import numpy as np

MODEL = "sentence-transformers/all-MiniLM-L6-v2"  # a name on the Hugging Face Hub, or a folder
MAX_TOKENS = 64
SUFFIXES = ["md", "rst", "txt"]


def paragraphs_of(text: str) -> list[str]:
    """Those that are long enough to be prose, and are no table or code."""
    blocks = (" ".join(block.split()) for block in text.replace("\r\n", "\n").split("\n\n"))
    return [block for block in blocks if len(block) > 80 and block[0].isalpha()]


def read_folder(folder: Path) -> list[tuple[str, str]]:
    paths = sorted(path for suffix in SUFFIXES for path in folder.rglob(f"*.{suffix}"))
    found = [
        (str(path.relative_to(folder)), text)
        for path in paths
        for text in paragraphs_of(path.read_text("utf-8-sig", "replace"))
    ]
    if not found:
        raise SystemExit(f"{folder} has no paragraphs in files that end in {', '.join(SUFFIXES)}.")
    return found


class Encoder:
    """Texts to unit vectors, which are close where the texts mean the same."""

    def __init__(self, name: str) -> None:
        from transformers import AutoModel, AutoTokenizer

        self.tokenizer = AutoTokenizer.from_pretrained(name)
        self.model = AutoModel.from_pretrained(name)

    def tensors(self, texts: list[str]):
        tokens = self.tokenizer(
            texts, padding=True, truncation=True, max_length=MAX_TOKENS, return_tensors="pt"
        )
        states = self.model(**tokens).last_hidden_state
        sums = (states * tokens["attention_mask"][..., None]).sum(1)
        return sums / sums.norm(dim=1, keepdim=True)

    def arrays(self, texts: list[str]) -> np.ndarray:
        import torch

        with torch.inference_mode():
            return self.tensors(texts).numpy()
