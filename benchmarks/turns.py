"""Commands take turns of two seconds, so a machine whose speed drifts treats all alike."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

TURN = 2.0


def in_turns(*commands: list[object], cache: Path) -> list[tuple[float, str]]:
    """The seconds that each Python command ran for, and what it printed."""

    def send(process: subprocess.Popen, number: int) -> None:
        parent = psutil.Process(process.pid)
        for member in (parent, *parent.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                member.send_signal(number)

    env, seconds = os.environ | {"MFNAS_CACHE": str(cache)}, [0.0] * len(commands)
    logs = [cache / f"log{number}" for number in range(len(commands))]
    running = {}
    for number, words in enumerate(commands):
        with logs[number].open("w") as log:
            argv = [sys.executable, *map(str, words)]
            running[number] = subprocess.Popen(argv, env=env, stdout=log, stderr=log)
        send(running[number], signal.SIGSTOP)
    while running:
        for number, process in list(running.items()):
            send(process, signal.SIGCONT)
            start = time.perf_counter()
            try:
                assert not (status := process.wait(TURN)), (status, logs[number].read_text())
                del running[number]
            except subprocess.TimeoutExpired:
                send(process, signal.SIGSTOP)
            seconds[number] += time.perf_counter() - start
    return [(own, log.read_text()) for own, log in zip(seconds, logs, strict=True)]
