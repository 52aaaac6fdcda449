"""Time `semageo detect` and other tools in turn, as whole processes, on the same scenes. Linux and macOS.

usage: python benchmarks/speed.py SCENE... [--peer 'NAME=COMMAND {scene} {output}']... [--model NAME]... [--runs N]
       [--api] [--stages]

Run each tool once beforehand, so that its caches are warm.
"""

import argparse
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

DETECT_COMMAND = [sys.executable, "-m", "semageo", "detect", "{scene}", "-o", "{output}"]
API_COMMAND = [sys.executable, "-c", "import sys, semageo; semageo.detect(sys.argv[1])", "{scene}"]


def measure_command(command, scene):
    """Return the wall time in seconds and the peak memory in MiB of one run."""
    with tempfile.TemporaryDirectory() as directory, tempfile.TemporaryFile() as log:
        arguments = [argument.format(scene=scene, output=Path(directory, "out.gpkg")) for argument in command]
        start_time = time.perf_counter()
        _, status, usage = os.wait4(subprocess.Popen(arguments, stdout=log, stderr=log).pid, 0)
        seconds = time.perf_counter() - start_time
        if status:
            log.seek(0)
            sys.exit(f"{shlex.join(arguments)} failed:\n{log.read().decode(errors='replace')}")
    return seconds, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scenes", nargs="+")
    parser.add_argument("--peer", action="append", default=[])
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--api", action="store_true", help="also time semageo.detect()")
    parser.add_argument("--stages", action="store_true", help="also time each stage on its own")
    parser.add_argument("--model", action="append", default=[], help="also time `semageo detect` with this model")
    arguments = parser.parse_args()
    tools = {"semageo": DETECT_COMMAND} | ({"semageo.detect()": API_COMMAND} if arguments.api else {})
    tools |= {Path(model).name: [*DETECT_COMMAND, "--model", model] for model in arguments.model}
    tools |= {name: shlex.split(command) for name, _, command in (peer.partition("=") for peer in arguments.peer)}

    for scene in arguments.scenes:
        rounds = [[measure_command(command, scene) for command in tools.values()] for _ in range(arguments.runs)]
        baseline_seconds = statistics.median(seconds for (seconds, _), *_ in rounds)
        print(scene)
        for name, runs in zip(tools, zip(*rounds, strict=True), strict=True):
            median, peak = statistics.median(seconds for seconds, _ in runs), max(memory for _, memory in runs)
            print(f"  {name:<24}{median:8.2f} s{median / baseline_seconds:7.2f}×{peak:8.0f} MiB", flush=True)
        if arguments.stages:
            subprocess.run([sys.executable, Path(__file__).with_name("stages.py"), scene], check=True)


if __name__ == "__main__":
    main()
