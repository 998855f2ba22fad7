"""Reads a Python block from each line of its input, runs it in a fork, and answers with its status and output."""

import gc
import json
import os
import signal
import sys
import tempfile
import traceback

import prelude

# The first block may have to compile PyTorch's shim.
MOST_SECONDS = 300


def run_here(folder, page, heading, code):
    signal.alarm(MOST_SECONDS)
    try:
        os.chdir(folder)
        exec(compile(code, f"{page}, {heading}", "exec"), prelude.names_for(page, heading))
    except BaseException:
        traceback.print_exc()
        return 1
    return 0


gc.freeze()
for request in sys.stdin:
    with tempfile.TemporaryFile("w+") as output:
        if (child := os.fork()) == 0:
            for descriptor in (1, 2):
                os.dup2(output.fileno(), descriptor)
            os._exit(run_here(*json.loads(request)))
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        output.seek(0)
        print(json.dumps([status, output.read()]), flush=True)
