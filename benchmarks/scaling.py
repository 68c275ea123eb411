"""How a build's time and memory grow: the zh-v1 shape against a model with ten times its parameters.

python benchmarks/scaling.py
"""

import tempfile
from dataclasses import replace
from pathlib import Path

from common import VPACK, ZH_V1, side_by_side, write_model

LARGE = replace(ZH_V1, d_model=1024, n_layers=15, n_heads=16, n_kv_heads=16, d_ff=2720)


def main() -> None:
    configs = {"zh-v1": ZH_V1, "ten times": LARGE}
    with tempfile.TemporaryDirectory() as folder:
        build = [
            *VPACK,
            "build",
            "--lang",
            "zh",
            "--no-cache",
            "--lexicon=none",
            "--force",
            "--output",
            Path(folder, "release"),
        ]
        sources = {name: write_model(Path(folder, name), "zh", config) for name, config in configs.items()}
        build += ["--graphs", "stateless,kv"]  # as in build.py
        runs = side_by_side({name: [*build, "--source", source] for name, source in sources.items()}, rounds=1)
    print("| model | parameters | seconds | time ratio | peak, MiB | peak / FP32 weights |\n|---|---|---|---|---|---|")
    for name, run in runs.items():
        count = configs[name].parameter_count
        print(
            f"| {name} | {count / 1e6:.0f} M | {run.seconds:.1f} | {run.seconds / runs['zh-v1'].seconds:.1f} "
            f"| {run.peak_mib:.0f} | {run.peak_mib * 2**20 / (4 * count):.1f} |"
        )


if __name__ == "__main__":
    main()
