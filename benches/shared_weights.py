"""Four workers on distilgpt2 in one group, on the CPU, beside one that loads the model by itself.

Each is a new interpreter, and has imported the model's class before its clock starts.
"""

import multiprocessing
import re
import statistics
import sys
import tempfile
import time
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import aclalloc.torch

WORKERS = 4
MOST_COPIES, MOST_TIME = 1.1, 0.1
PROMPT = [[464, 4088, 5933, 318]]


def work(group: str | None, line: Connection) -> None:
    import torch
    from huggingface_hub import snapshot_download
    from transformers import GPT2LMHeadModel
    from transformers.utils.logging import disable_progress_bar

    def load() -> Any:
        return GPT2LMHeadModel.from_pretrained(folder).eval()

    torch.set_num_threads(1)
    disable_progress_bar()
    folder = snapshot_download("distilbert/distilgpt2", allow_patterns=["*config.json", "model.safetensors"])
    aclalloc.configure(group=group)
    start = time.perf_counter()
    model = aclalloc.torch.shared("distilgpt2", load) if group else load()
    seconds = time.perf_counter() - start
    prompt = torch.tensor(PROMPT)
    tokens = model.generate(prompt, attention_mask=torch.ones_like(prompt), max_new_tokens=8, pad_token_id=0)
    # Every page is touched, so that each counts.
    weights = [(weight.data_ptr(), weight.nbytes, weight.sum()) for weight in model.parameters()]
    line.send((seconds, tokens.tolist(), sum(size for _, size, _ in weights)))
    line.recv()
    line.send(proportional_bytes([address for address, _, _ in weights]))
    line.recv()


def proportional_bytes(addresses: list[int]) -> tuple[int, int]:
    """Of the mappings that hold these addresses, and of the whole process."""
    found = re.findall(r"^(\w+)-(\w+) .*?^Pss: +(\d+)", Path("/proc/self/smaps").read_text(), re.M | re.S)
    mappings = [(range(int(start, 16), int(end, 16)), int(kib) << 10) for start, end, kib in found]
    holding = [size for mapping, size in mappings if any(address in mapping for address in addresses)]
    return sum(holding), sum(size for _, size in mappings)


def start(group: str | None) -> tuple[Connection, float, list[list[int]], int]:
    line, other_end = multiprocessing.Pipe()
    multiprocessing.get_context("spawn").Process(target=work, args=(group, other_end), daemon=True).start()
    other_end.close()
    return (line, *line.recv())


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        _line, alone, expected, size = start(None)
        lines, seconds, tokens, _ = zip(*(start(f"{folder}/group") for _ in range(WORKERS)), strict=True)
        for line in lines:
            line.send("measure")
        weights, wholes = zip(*(line.recv() for line in lines), strict=True)
        for worker in multiprocessing.active_children():
            worker.terminate()
    are_same, copies = all(own == expected for own in tokens), sum(weights) / size
    later = statistics.median(seconds[1:])
    print(f"tokens   {'the same' if are_same else 'DIFFERENT'} in {WORKERS} workers")
    print(f"weights  {size >> 20} MiB, held {copies:.3f} times (at most {MOST_COPIES:g})")
    print(f"workers  {', '.join(str(whole >> 20) for whole in wholes)} MiB each, proportionally")
    print(f"loading  {alone * 1e3:.0f} ms alone, {seconds[0] * 1e3:.0f} ms first, {later * 1e3:.1f} ms later")
    print(f"         {later / seconds[0]:.3f} of the first's time (at most {MOST_TIME:g})")
    return int(not are_same or copies > MOST_COPIES or later > MOST_TIME * seconds[0])


if __name__ == "__main__":
    sys.exit(main())
