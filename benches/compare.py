"""Runs us, the peers and the bare drain on one server, and prints Markdown tables. Started by scripts/bench.

usage: compare.py SPEED_BINARY DFMONGO URI FOLDER [RUNS]
"""

import json
import os
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

SHAPES = ["orders", "events", "wide"]
PEERS = ["clickhouse", "pymongoarrow", "pymongoarrow-threads"]


@dataclass
class Run:
    rows: int
    seconds: float
    cpu: float
    megabytes: float


def run(command: list[str]) -> Run:
    """A program that prints no timing of its own is timed as a whole process."""
    start = time.perf_counter()
    timed = "--format" not in command
    output = subprocess.PIPE if timed else subprocess.DEVNULL
    child = subprocess.Popen(command, stdout=output)
    printed = child.stdout.read() if child.stdout else b""
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"failed: {command}")
    result = json.loads(printed) if timed else {"rows": 0, "seconds": time.perf_counter() - start}
    return Run(int(result["rows"]), result["seconds"], usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def medians(commands: dict[str, list[str]], runs: int, output: Path) -> dict[str, tuple[Run, float]]:
    """Takes turns, so that a slow minute hits all alike. Gives each median and the megabytes that were written."""
    results: dict[str, list[Run]] = {name: [] for name in commands}
    written = {}
    for _ in range(runs):
        for name, command in commands.items():
            results[name].append(run(command))
            written[name] = output.stat().st_size / 2**20 if output.exists() else 0
            output.unlink(missing_ok=True)
    if len({result.rows for each in results.values() for result in each}) != 1:
        sys.exit(f"the row counts differ: {results}")
    middle = {name: statistics.median_low(result.seconds for result in each) for name, each in results.items()}
    return {name: (next(r for r in each if r.seconds == middle[name]), written[name]) for name, each in results.items()}


def main() -> None:
    speed, dfmongo, uri, folder, *rest = sys.argv[1:]
    runs, output = int(rest[0]) if rest else 5, Path(folder) / "out.parquet"
    peer = [sys.executable, str(Path(__file__).with_name("peers.py"))]

    print("| Shape | To | Tool | Seconds | Times ours | CPU s | Peak MB | File MB |\n|---|---|---|--:|--:|--:|--:|--:|")
    for shape in SHAPES:
        arrow = {"dfmongo": [speed, uri, "sql", f"SELECT * FROM {shape}"], "drain": [speed, uri, "drain", shape]}
        parquet = {"dfmongo": [speed, uri, "sql", f"COPY {shape} TO '{output}'"]}
        for name in PEERS:
            arrow[name] = [*peer, name, uri, shape]
            parquet[name] = [*peer, name, uri, shape, str(output)]
        for target, commands in [("Arrow", arrow), ("Parquet", parquet)]:
            results = medians(commands, runs, output)
            for name, (result, size) in results.items():
                ratio = result.seconds / results["dfmongo"][0].seconds
                figures = f"{result.seconds:.2f} | {ratio:.2f} | {result.cpu:.1f} | {result.megabytes:.0f}"
                print(f"| {shape} | {target} | {name} | {figures} | {f'{size:.0f}' if size else ''} |", flush=True)

    point = "SELECT status FROM {} WHERE customerId = 7"
    declared = f"CREATE EXTERNAL TABLE t (customerId INT, status STRING) STORED AS MONGODB LOCATION '{uri}'"
    declared += " OPTIONS (collection 'orders'); " + point.format("t")
    print("\n| Whole process | Milliseconds |\n|---|--:|")
    for name, script in [("Point query, declared", declared), ("Point query, inferred", point.format("orders"))]:
        result, _ = medians({name: [dfmongo, uri, "--format", "csv", "-c", script]}, 21, output)[name]
        print(f"| {name} | {result.seconds * 1000:.0f} |")

    with subprocess.Popen([speed, uri, "delay", "20"], stdout=subprocess.PIPE, text=True) as proxy:
        try:
            port = proxy.stdout.readline().strip() if proxy.stdout else ""
            links = {"loopback": uri, "20 ms": f"mongodb://127.0.0.1:{port}/bench?directConnection=true"}
            scans = {name: [speed, link, "sql", "SELECT * FROM orders"] for name, link in links.items()}
            print("\n| Scan of orders over | Seconds |\n|---|--:|")
            for name, (result, _) in medians(scans, runs, output).items():
                print(f"| {name} | {result.seconds:.2f} |")
        finally:
            proxy.kill()


if __name__ == "__main__":
    main()
