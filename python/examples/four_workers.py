"""Four workers on one copy of a model's weights. Run it with ACLALLOC_CONFIG=group=NAME."""

import multiprocessing
import os
from multiprocessing.synchronize import Barrier

import torch

import aclalloc.torch


def load() -> torch.nn.Module:
    print(f"process {os.getpid()} loads the model", flush=True)
    return torch.nn.Sequential(torch.nn.Linear(1024, 1024), torch.nn.ReLU(), torch.nn.Linear(1024, 1)).eval()


def serve(all_done: Barrier) -> None:
    model = aclalloc.torch.shared("scorer-v1", load)
    print(f"the score is {model(torch.ones(1024)).item():.6f}", flush=True)
    # The weights go with their last holder.
    all_done.wait()


if __name__ == "__main__":
    context = multiprocessing.get_context("fork")
    all_done = context.Barrier(4, timeout=300)
    workers = [context.Process(target=serve, args=[all_done]) for _ in range(4)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
