"""What `robolit serve` adds to `predict`, and whether four busy clients lose an answer or grow its memory.

python bench/serve_cost.py RUN
"""

import socket
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
from websockets.sync.client import connect

import robolit
from robolit.deploy import openpi

CLIENTS, CONNECTIONS, REQUESTS, SEEDS, HEIGHT = 4, 20, 50, 16, 480
policy = robolit.load(sys.argv[1])
state, random = np.float32(policy.config.state_range.high), np.random.default_rng(0)


def frames(sizes):
    return {name: random.integers(256, size=(*size, 3), dtype="uint8") for name, size in sizes.items()}


def ask(connection, images, seed):
    connection.send(openpi.pack({"images": images, "state": state, "prompt": "pick it up", "seed": seed}))
    return openpi.unpack(connection.recv())["actions"]


def latency(url):
    images = frames(
        {name: (HEIGHT, HEIGHT * width // height) for name, (height, width) in policy.config.image_sizes.items()}
    )
    with connect(url, compression=None) as connection:
        connection.recv()
        jobs = {
            "predict": lambda: policy.predict(images, state, "pick it up", 0),
            "served": lambda: ask(connection, images, 0),
        }
        times = {name: [] for name in jobs}
        for _ in range(200):
            for name, job in jobs.items():
                start = time.perf_counter()
                job()
                times[name].append(1e3 * (time.perf_counter() - start))
    direct, served = map(statistics.median, times.values())
    print(f"{HEIGHT} px high: predict {direct:.1f} ms, served {served:.1f} ms, adds {served - direct:.1f} ms")


def soak(url, server):
    images, memory = frames(policy.config.image_sizes), []
    wanted = [policy.predict(images, state, "pick it up", seed) for seed in range(SEEDS)]

    def visit(number):
        with connect(url, compression=None) as connection:
            connection.recv()
            seeds = (number + np.arange(REQUESTS)) % SEEDS
            right = sum(np.array_equal(ask(connection, images, int(seed)), wanted[seed]) for seed in seeds)
            connection.send(openpi.pack({"images": images, "state": state, "prompt": "never read"}))
            connection.socket.shutdown(socket.SHUT_RDWR)  # as when a client crashes
        memory.append(server.memory_info().rss / 1e6)
        return right

    with ThreadPoolExecutor(CLIENTS) as pool:
        right = sum(pool.map(visit, range(CLIENTS * CONNECTIONS)))
    print(
        f"{right} of {CLIENTS * CONNECTIONS * REQUESTS} answers equal predict's, over {len(memory)} dropped connections"
    )
    print("The server's peak MB in each quarter:", np.reshape(memory, (4, -1)).max(axis=1).round(1))


command = [sys.executable, "-m", "robolit", "serve", sys.argv[1], "--port", "0"]
with psutil.Popen(command, stdout=subprocess.PIPE, text=True) as process:
    try:
        address = process.stdout.readline().split()[-1]
        latency(address)
        soak(address, process)
    finally:
        process.terminate()
