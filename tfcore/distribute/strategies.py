"""From the name of a kind of device, and `TF_CONFIG`, to a `tf.distribute` strategy."""

import json
import os
import re
import socket

import tensorflow as tf

from ..errors import InputError, as_input_error, first_line, require_choice

_SECONDS_TO_CONNECT = 5
_EXAMPLE = '{"cluster": {"worker": ["host1:2222", "host2:2222"]}, "task": {"type": "worker", "index": 0}}'


def strategy(device: str = "auto", tpu: str | None = None) -> tf.distribute.Strategy:
    """Returns a `tf.distribute` strategy for a kind of device.

    With `TF_CONFIG` set, this process joins that cluster, and must do so before it runs any other TensorFlow op.

    Args:
      device: "auto" (all local GPUs, or else the CPU), "cpu", "gpu" or "tpu".
      tpu: "local" or "HOST:PORT".
    """
    require_choice("device", device, ("auto", "cpu", "gpu", "tpu"))
    is_worker = is_in_cluster()
    if tpu is not None or device == "tpu":
        if device in ("cpu", "gpu") or is_worker:
            other = "TF_CONFIG" if is_worker else f"the device {device}"
            raise InputError(f"Both a TPU and {other} were asked for; drop one of them.")
        return _tpu_strategy("local" if tpu is None else tpu)
    gpus = len(tf.config.get_visible_devices("GPU"))
    if device == "gpu" and not gpus:
        raise InputError(
            "TensorFlow sees no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES, and install tfcore[gpu] for its "
            "libraries. Or use the device cpu."
        )
    if is_worker:
        return _cluster_strategy(hides_gpus=device == "cpu" and gpus > 0)
    if not gpus:
        return tf.distribute.get_strategy()
    if device == "cpu" or gpus == 1:
        return tf.distribute.OneDeviceStrategy("/CPU:0" if device == "cpu" else "/GPU:0")
    return tf.distribute.MirroredStrategy()


def is_in_cluster() -> bool:
    """Whether `TF_CONFIG` is set. It refuses a faulty one, with which TensorFlow would train alone or wait for ever."""
    try:
        config = json.loads(os.environ.get("TF_CONFIG", "").strip() or "{}")
        if config == {}:
            return False
        cluster, kind, index = config["cluster"], config["task"]["type"], int(config["task"]["index"])
        addresses = [address for job in cluster.values() for address in job]
        is_sound = 0 <= index < len(cluster[kind]) and len(cluster.get("chief", ())) <= 1
        is_sound &= all(map(_host_and_port, addresses)) and len(set(addresses)) == len(addresses)
    except (ValueError, KeyError, TypeError, AttributeError):
        is_sound = False
    if not is_sound:
        raise InputError(f"TF_CONFIG must list each HOST:PORT once and name this task among them, as in {_EXAMPLE}.")
    if others := cluster.keys() - {"chief", "worker"}:
        raise InputError(f"TF_CONFIG has the job {min(others)!r}; tfcore takes only workers and a chief.")
    return True


def _cluster_strategy(hides_gpus: bool) -> tf.distribute.Strategy:
    try:
        if hides_gpus:
            tf.config.set_visible_devices([], "GPU")
        return tf.distribute.MultiWorkerMirroredStrategy()
    except RuntimeError as error:
        raise InputError("A worker must choose its strategy before it runs any op; move that call up.") from error
    except tf.errors.OpError as error:
        fix = "check that its port is free, and start all the workers again"
        raise InputError(f"This worker cannot join the cluster in TF_CONFIG ({first_line(error)}); {fix}.") from error


def _tpu_strategy(address: str) -> tf.distribute.Strategy:
    if address == "local" and not tf.config.list_physical_devices("TPU"):
        raise InputError("TensorFlow sees no TPU on this machine; install tensorflow-tpu, or name a TPU's address.")
    if address != "local":
        # TensorFlow takes anything but a grpc:// address for a name, and asks a cloud's metadata service about it.
        if not (place := _host_and_port(address.removeprefix("grpc://"))):
            raise InputError(f"A TPU is named as local or as HOST:PORT, not as {address!r}.")
        with as_input_error(f"No TPU answers at {address}", "check that it is running", OSError):
            socket.create_connection(place, _SECONDS_TO_CONNECT).close()  # TensorFlow would retry for ever.
        address = f"grpc://{address.removeprefix('grpc://')}"
    fix = "check that no other process holds it"
    with as_input_error(f"The TPU at {address} did not start", fix, tf.errors.OpError, RuntimeError, ValueError):
        resolver = tf.distribute.cluster_resolver.TPUClusterResolver(address)
        # Datasets and checks stay on this machine, which has the files.
        tf.config.experimental_connect_to_cluster(resolver, make_master_device_default=False)
        tf.tpu.experimental.initialize_tpu_system(resolver)
        return tf.distribute.TPUStrategy(resolver)


def _host_and_port(address: str) -> tuple[str, int] | None:
    found = re.fullmatch(r"([\w.-]+|\[[\da-fA-F:]+\]):(\d{1,5})", address)
    return (found[1].strip("[]"), int(found[2])) if found and 0 < int(found[2]) < 2**16 else None
