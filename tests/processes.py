"""Running Python in a process of its own, without importing torch and PennyLane each time.

The process is forked from a server that has imported those two, and neither qdp nor LLVM. A test
of what gets imported, of memory or of forking should use `subprocess`.
"""

import atexit
import json
import os
import runpy
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path

LIBRARIES = ["torch", "pennylane"]
CAN_FORK = sys.platform == "linux"  # macOS's system libraries do not survive a fork.
_TIMEOUT_SECONDS = 1200


def run_python(*arguments, **environment):
    """As `python -c CODE ...` or `python -m MODULE ...`, with its output captured as text.

    Variables that Python or the two libraries read as they start have no effect.
    """
    arguments, environment = list(map(str, arguments)), os.environ | environment
    if not CAN_FORK:
        command = [sys.executable, *arguments]
        return subprocess.run(
            command, env=environment, capture_output=True, text=True, timeout=_TIMEOUT_SECONDS
        )
    with tempfile.TemporaryDirectory() as folder:
        outputs = [os.path.join(folder, name) for name in ("stdout", "stderr")]
        status = _ask_server([arguments, environment, os.getcwd(), outputs])
        texts = [Path(output).read_text(errors="replace") for output in outputs]
    return subprocess.CompletedProcess(arguments, status, *texts)


def output_of(*arguments, **environment):
    """What a `run_python` that must succeed has printed."""
    result = run_python(*arguments, **environment)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout.strip()


@cache
def _server():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    server = subprocess.Popen([sys.executable, __file__], text=True, **pipes)
    atexit.register(server.communicate)
    return server


def _ask_server(request):
    server = _server()
    try:
        print(json.dumps(request), file=server.stdin, flush=True)
        child = int(server.stdout.readline())
        deadline = threading.Timer(_TIMEOUT_SECONDS, os.kill, (child, signal.SIGKILL))
        deadline.start()
        try:
            return int(server.stdout.readline())
        finally:
            deadline.cancel()
    except BaseException:
        _server.cache_clear()  # Its next reply would be to this request.
        raise


def _serve():
    """Replies to a request with a child's id and then its status. It returns only in a child."""
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    for library in LIBRARIES:
        with suppress(ImportError):
            import_module(library)
    for line in sys.stdin:
        if not (child := os.fork()):
            replies.close()
            return json.loads(line)
        print(child, file=replies, flush=True)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), file=replies, flush=True)
    os._exit(0)


def _become(arguments, environment, folder, outputs):
    for number, (path, mode) in enumerate(zip([os.devnull, *outputs], "rww", strict=True)):
        with open(path, mode) as file:
            os.dup2(file.fileno(), number)
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    option, program, *rest = arguments
    sys.argv, sys.path[0] = [option, *rest], folder
    if option == "-m":
        runpy.run_module(program, run_name="__main__", alter_sys=True)
    else:
        exec(program, {"__name__": "__main__"})


if __name__ == "__main__":
    _become(*_serve())
