"""`tfcore bench`: times the training of `tfcore images` at several batch sizes. It writes nothing."""

from absl import flags

import tfcore

from . import images_command, user_model


def run(values: flags.FlagValues) -> None:
    with user_model.locate_errors(values.model):
        data, recipe, devices = images_command.load(values)
        rows = None if data.is_streamed else tfcore.Rows(*data.train)
        print(f"{'batch':>6} {'steps/s':>10} {'examples/s':>12} {'compile s':>10}  mode, on {devices}")
        for size in values.batch_sizes or ([values.batch_size] if values.batch_size else [32, 128, 512]):
            source = data.train.with_order(size, recipe.seed) if rows is None else rows
            [timing] = tfcore.bench(lambda: recipe.trainer(data, devices.strategy), source, [size], values.steps)
            speeds = f"{timing.steps_per_second:10,.1f} {timing.examples_per_second:12,.0f}"
            print(f"{size:6} {speeds} {timing.compile_seconds:10.2f}  {timing.mode}", flush=True)
