"""The server under ten times the load that it can carry: it must shed requests, stay within its memory, and recover.

Requests come at a fixed rate whether or not the earlier ones have been answered. The model is heavy on purpose, so that
one process can send that many. Every answer is checked.
"""

import argparse
import asyncio
import json
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import onnx

from bench.models import seeded_resnet50
from bench.reference import onnxruntime_session, relative_error
from examples.resnet import INPUT

OVERLOAD = 10
MAX_QUEUE = 32
LEAST_RECOVERY = 0.7
MOST_GROWTH_MB = 64  # The queue's requests take 19.


class Client:
    def __init__(self, port: int, model: Path) -> None:
        self._port = port
        image = np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)
        self._expected = onnxruntime_session(model).run(None, {INPUT: image})[0]
        tensor = {
            "name": INPUT,
            "datatype": "FP32",
            "shape": image.shape,
            "parameters": {"binary_data_size": image.nbytes},
        }
        text = json.dumps({"inputs": [tensor]})
        head = f"POST /v2/models/{model.stem}/infer HTTP/1.1\r\nHost: localhost\r\n"
        head += f"Content-Length: {len(text) + image.nbytes}\r\nInference-Header-Content-Length: {len(text)}\r\n\r\n"
        self._request = (head + text).encode() + image.tobytes()

    async def infer(self) -> tuple[int, float]:
        """The status and the seconds that it took, on a connection of its own."""
        start = time.perf_counter()
        reader, writer = await asyncio.open_connection("127.0.0.1", self._port)
        writer.write(self._request)
        head = await reader.readuntil(b"\r\n\r\n")
        body = await reader.readexactly(int(re.findall(rb"content-length: (\d+)", head)[0]))
        writer.close()
        status = int(head.split()[1])
        if status == 200:
            logits = np.array(json.loads(body)["outputs"][0]["data"])
            if not relative_error(logits, self._expected[0]) < 1e-3:
                sys.exit("an answer is wrong")
        return status, time.perf_counter() - start

    async def capacity(self, seconds: float) -> float:
        """Answers a second, for callers that keep the server busy and wait for it."""
        start = time.perf_counter()

        async def call() -> int:
            count = 0
            while time.perf_counter() < start + seconds:
                if (await self.infer())[0] != 200:
                    sys.exit("a request was refused below the server's limits")
                count += 1
            return count

        return sum(await asyncio.gather(*(call() for _ in range(MAX_QUEUE // 2)))) / (time.perf_counter() - start)

    async def flood(self, rate: float, seconds: float) -> list[tuple[int, float]]:
        start, calls = time.perf_counter(), []
        for index in range(int(rate * seconds)):
            await asyncio.sleep(start + index / rate - time.perf_counter())
            calls.append(asyncio.create_task(self.infer()))
        print(f"Sent {len(calls) / (time.perf_counter() - start):.0f} a second for {seconds:g} s")
        return await asyncio.gather(*calls)


def megabytes(pid: int, field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1000


async def measure(client: Client, pid: int, seconds: float) -> bool:
    before = await client.capacity(seconds / 4)
    memory = [megabytes(pid, "VmRSS")]
    print(f"Before: {before:.1f} answers a second, in {memory[0]:.0f} MB")
    flood = asyncio.create_task(client.flood(OVERLOAD * before, seconds))
    while not flood.done():
        memory.append(megabytes(pid, "VmRSS"))
        await asyncio.sleep(0.02)
    statuses = Counter(status for status, _ in flood.result())
    for status, count in sorted(statuses.items()):
        p50, p99 = np.percentile([time for each, time in flood.result() if each == status], [50, 99]) * 1000
        print(f"  {count} got {status}: p50 {p50:.0f} ms, p99 {p99:.0f} ms")
    print(f"  At most {max(memory):.0f} MB")
    after = await client.capacity(seconds / 4)
    print(f"After: {after:.1f} answers a second, in {megabytes(pid, 'VmRSS'):.0f} MB")
    return set(statuses) == {200, 503} and max(memory) - memory[0] < MOST_GROWTH_MB and after > LEAST_RECOVERY * before


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=30, help="of overload")
    seconds = parser.parse_args().seconds
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(seeded_resnet50("batch"), model := Path(folder) / "resnet50.onnx")
        flags = ["--port=0", "--device=cpu", "--threads=1", "--max-batch=4", f"--max-queue={MAX_QUEUE}"]
        with subprocess.Popen([sys.executable, "-m", "trivet.serve", model, *flags], stdout=subprocess.PIPE) as server:
            try:
                assert server.stdout
                client = Client(int(server.stdout.readline().split(b":")[-1]), model)
                return int(not asyncio.run(measure(client, server.pid, seconds)))
            finally:
                server.terminate()


if __name__ == "__main__":
    sys.exit(main())
