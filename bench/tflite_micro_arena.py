"""The arena of each model before and after `lowtide opt`, in the real interpreter of the package `tflite-micro`.

python bench/tflite_micro_arena.py --lowtide target/release/lowtide MODEL.tflite... [-- FLAGS]
python bench/tflite_micro_arena.py --lowtide target/release/lowtide --seeds 100 200 [-- FLAGS]
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

from micro.interpreter import macs, outputs, smallest_arena
from micro.networks import network

HEADINGS = ["before", "predicted", "after", "predicted", "more MACs", "more flash", "CPU s", "outputs"]


def measure(lowtide: str, model: bytes, flags: list[str], loops: bool) -> list[str]:
    target = f"tflite-micro{{device=host,loops={str(loops).lower()}}}"
    with tempfile.TemporaryDirectory() as folder:
        given, planned = Path(folder, "given.tflite"), Path(folder, "planned.tflite")
        given.write_bytes(model)
        command = [lowtide, "opt", str(given), "-o", str(planned), "--target", target, "--format", "json", *flags]
        started = resource.getrusage(resource.RUSAGE_CHILDREN)
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        ended = resource.getrusage(resource.RUSAGE_CHILDREN)
        if done.returncode > 1:
            return [" ".join(done.stderr.split())]
        result = planned.read_bytes()
    report = json.loads(done.stdout)
    predicted = [report[side]["resident_bytes"] for side in ("before", "after")]
    real = [smallest_arena(model, predicted[0]), smallest_arena(result, predicted[1])]
    return [
        *(f"{size:,}" for size in (real[0], predicted[0], real[1], predicted[1])),
        f"{macs(result) / macs(model) - 1:.2%}" if macs(model) else "",
        f"{len(result) - len(model):,}",
        f"{ended.ru_utime + ended.ru_stime - started.ru_utime - started.ru_stime:.1f}",
        "identical" if outputs(model) == outputs(result, real[1]) else "DIFFERENT",
    ]


def main() -> None:
    split = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", type=Path)
    parser.add_argument("--lowtide", default="lowtide")
    parser.add_argument("--seeds", nargs=2, type=int, default=[0, 0], metavar=("FIRST", "END"))
    parser.add_argument("--no-loops", action="store_true")
    args = parser.parse_args(sys.argv[1:split])
    models = {path.stem: path.read_bytes() for path in args.models}
    models |= {f"seed {seed}": network(seed) for seed in range(*args.seeds)}
    print("| model |", " | ".join(HEADINGS), "|\n|---|" + "--:|" * len(HEADINGS))
    for name, model in models.items():
        cells = measure(args.lowtide, model, sys.argv[split + 1 :], not args.no_loops)
        print(f"| {name} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
