"""A server with three models and room for two. It runs on the CPU, and downloads about 600 MB at first.

pip install torch transformers onnxruntime
python three_models.py
"""

import asyncio
from collections.abc import Callable
from typing import Any

import numpy
import onnxruntime
import torch
import transformers
from huggingface_hub import hf_hub_download

import aclalloc
import aclalloc.onnxruntime
import aclalloc.torch_cpu

Serve = Callable[[str], object]

aclalloc.configure(limit="420MiB")
aclalloc.torch_cpu.install()


def in_the_pool(network: Any) -> Any:
    """As loaded, the weights are a mapped file that no allocator sees. On a GPU, `.cuda()` does this."""
    for parameter in network.parameters():
        parameter.data = parameter.data.clone()
    return network.eval()


def load_writer() -> Serve:
    name = "distilbert/distilgpt2"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    network = in_the_pool(transformers.AutoModelForCausalLM.from_pretrained(name))

    def write(text: str) -> object:
        prompt = tokenizer(text, return_tensors="pt")
        tokens = network.generate(
            **prompt, max_new_tokens=6, do_sample=False, pad_token_id=tokenizer.eos_token_id
        )
        return tokenizer.decode(tokens[0])

    return write


def load_embedder() -> Serve:
    name = "Xenova/all-MiniLM-L6-v2"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    options = aclalloc.onnxruntime.session_options()
    session = onnxruntime.InferenceSession(hf_hub_download(name, "onnx/model.onnx"), options)

    def embed(text: str) -> object:
        (states,) = session.run(None, dict(tokenizer(text, return_tensors="np", return_token_type_ids=True)))
        return numpy.round(states[0].mean(axis=0)[:3].astype(float), 3).tolist()

    return embed


def load_ranker() -> Serve:
    name = "cross-encoder/ms-marco-MiniLM-L6-v2"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    network = in_the_pool(transformers.AutoModelForSequenceClassification.from_pretrained(name))

    def rank(text: str) -> object:
        with torch.inference_mode():
            scores = network(**tokenizer("What holds the models?", text, return_tensors="pt")).logits
        return round(scores.item(), 2)

    return rank


models: dict[str, tuple[aclalloc.Model, Serve]] = {}
for name, load in [("writer", load_writer), ("embedder", load_embedder), ("ranker", load_ranker)]:
    model = aclalloc.Model(name, read_only=True)
    with model.loading():
        models[name] = model, load()


async def handle(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """A request is one line: a model's name, and a text."""
    name, _, text = (await reader.readline()).decode().strip().partition(" ")
    try:
        model, serve = models[name]
        async with model.active(timeout=60):
            answer = await asyncio.to_thread(serve, text)
    except (KeyError, aclalloc.Error) as error:
        answer = error
    writer.write(f"{answer!r}\n".encode())
    writer.close()


async def ask(port: int, name: str) -> None:
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(f"{name} One card can hold\n".encode())
    print(f"{name}: {(await reader.readline()).decode()}", end="")
    writer.close()


async def main() -> None:
    async with await asyncio.start_server(handle, "127.0.0.1") as server:
        port = server.sockets[0].getsockname()[1]
        for _ in range(3):
            await asyncio.gather(*(ask(port, name) for name in models))
    for name, (model, _) in models.items():
        stats = model.stats("cpu")
        print(
            f"{name} has {stats['live_bytes'] >> 20} MiB, has slept {stats['sleep_count']} times, "
            f"and has had {stats['saved_bytes'] >> 20} MiB saved"
        )


asyncio.run(main())
