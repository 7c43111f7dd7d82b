"""Runs one benchmark. It imports only that one, because they need different libraries."""

import argparse
import runpy
import sys

# By name: the module, its arguments, and what it measures.
BENCHMARKS = {
    "speed": ("speed.compare", "[CONTEST...]", "tfcore beside Keras, PyTorch and JAX; this is `make bench` (peers)"),
    "parts": ("speed.parts", "CONTEST...", "the share of training time that logs and each metric take"),
    "tables": ("scale.tables", "ADULT_CSV", "the speed of `report`, `predict` and the default ensemble (peers)"),
    "scaling": ("scale.scaling", "", "the time and memory of `tfcore table` on up to 10 million rows"),
    "streams": ("scale.streams", "", "the time and memory of `tfcore images` on TFRecord shards"),
    "quality": ("accuracy.quality", "FOLDER", "the default ensemble's AUC beside LightGBM's and others' (peers)"),
    "auc_error": ("accuracy.auc_error", "", "the error of the streamed AUC against scikit-learn's"),
    "screencast": ("accuracy.screencast", "[DATA]", "the screencast's MNIST experiments over 5 seeds"),
    "credit_presets": ("accuracy.credit_presets", "FOLDER", "the bankloan and creditset presets over 10 seeds"),
    "study_plot": ("accuracy.study_plot", "CREDITSET_CSV PNG", "the credit study on raw and standardised inputs"),
    "faults": ("robustness.faults", "TABLE LABEL", "whether killed commands resume to the same result"),
    "limits": ("robustness.limits", "", "how soon oversized input is refused"),
    "replay_export": ("replay.replay_export", "FOLDER", "writes compiled loops as StableHLO, for `replay`"),
    "replay": ("replay.replay", "FOLDER", "checks and times those loops; needs only JAX and NumPy"),
}


def main():
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        epilog="Run it in the repository's root. Those marked (peers) need `make peers` and .venv-peers/bin/python.",
    )
    subparsers = parser.add_subparsers(dest="benchmark", metavar="NAME", required=True)
    for name, (_, arguments, about) in BENCHMARKS.items():
        subparser = subparsers.add_parser(name, help=about, description=about)
        for argument in arguments.split():
            is_optional, is_repeated = argument.startswith("["), "..." in argument
            nargs = ("*" if is_optional else "+") if is_repeated else ("?" if is_optional else None)
            subparser.add_argument(argument.strip("[.]"), nargs=nargs)
    module = BENCHMARKS[parser.parse_args().benchmark][0]
    del sys.argv[1]  # Each benchmark is a script that reads its own arguments.
    runpy.run_module(f"benchmarks.{module}", run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    main()
