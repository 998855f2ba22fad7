"""Stands for a user's Python program. It keeps one block in each step, until its budget is spent."""

import contextlib

import aclalloc

MiB = 1 << 20

aclalloc.attach(aclalloc.cpu_stream(), tag="job", budget=64 * MiB, quiet=True)
with contextlib.suppress(aclalloc.OutOfMemoryError):
    while True:
        scratch = aclalloc.malloc(8 * MiB, "cpu")
        aclalloc.malloc(2 * MiB, "cpu")
        aclalloc.free(scratch, "cpu")
