"""Every use of TensorFlow's private parts, each with the reason that no public call will do.

These can change in any release, which is why `setup.cfg` bounds TensorFlow above. `tests/test_tf_internals.py` has a
test for each, and ruff refuses such uses in any other file.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence

import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla
from tensorflow.core.framework import function_pb2
from tensorflow.python.eager import context
from tensorflow.python.ops.resource_variable_ops import default_variable_creator_v2

from .typing import ConcreteFunction

# The type of `ConcreteFunction.function_def`, which is not exported.
type FunctionDef = function_pb2.FunctionDef


def module_leaves(module: tf.Module) -> dict[str, object]:
    """Returns every leaf of a module's attributes and its submodules', by a path such as `layers/0/w`.

    Checkpoints name variables by their paths, which `module.variables` does not give.
    """
    leaves = module._flatten(with_path=True)
    return {"/".join(map(str, path)): leaf for path, leaf in leaves if not is_module_bookkeeping(path[-1])}


def is_module_bookkeeping(attribute: object) -> bool:
    """Whether `tf.Module` itself sets this attribute. Those change without any effect on what the model computes."""
    return str(attribute).startswith(("_self_", "_name_scope"))


def local_variables() -> contextlib.AbstractContextManager[None]:
    """Returns a scope in which new variables are ordinary ones, even inside a strategy's scope.

    There is no public way to leave that scope, and making a variable inside it waits for all the workers.
    """
    return tf.variable_creator_scope(lambda _, **options: default_variable_creator_v2(None, **options))


def disable_packed_variables(strategy: tf.distribute.TPUStrategy) -> None:
    """Makes the strategy keep a plain variable for each core.

    A packed variable gets no gradient outside `strategy.run`, where the step is traced, and no option turns it off.
    """
    strategy._enable_packed_variable_in_eager_mode = False


def is_packed(variable: tf.Variable) -> bool:
    """Whether a TPU strategy has packed this variable's copies into one handle."""
    return getattr(variable, "_packed_variable", None) is not None


@contextlib.contextmanager
def temporary_seed(seed: int) -> Iterator[None]:
    """Sets TensorFlow's global seed for a while. The seed and the generator of op seeds have no public getter."""
    runtime = context.context()
    global_seed, op_seeds = runtime._seed, getattr(runtime, "_rng", None)
    tf.random.set_seed(seed)
    try:
        yield
    finally:
        # This also drops the random kernels that were used here, which the same seed would otherwise find advanced.
        tf.random.set_seed(global_seed)
        runtime._rng = op_seeds


def clear_traces(function: tf.types.experimental.PolymorphicFunction) -> None:
    """Makes a `tf.function` trace again at its next call. It has no public way to notice a changed Python value."""
    function._function_cache.clear()


def function_graph(op: tf.Operation, name: str) -> tf.Graph:
    """Returns the graph of a function that `op` calls. The public `GraphDef` of it has no tensors or shapes."""
    return op.graph._get_function(name).graph


def keep_registered(traced: ConcreteFunction) -> None:
    """Keeps a function callable by name after `traced` is freed. Keeping `traced` would keep its variables too."""
    runtime = context.context()
    for function in (traced.function_def, *traced.graph.as_graph_def().library.function):
        runtime.add_function_def(runtime.get_function_def(function.signature.name))


def function_by_name(name: bytes, outputs: int) -> Callable[[Sequence[tf.Tensor]], list[tf.Tensor]]:
    """Returns a registered function, which takes its captured tensors after its arguments.

    A concrete function can be called only with its own variables, and XLA's cache is by name.
    """
    return lambda inputs: context.context().call_function(name, inputs, outputs)


def fusion_barrier(tensor: tf.Tensor) -> tf.Tensor:
    """Returns the same values, but XLA cannot fuse the ops that make them with the ops that use them.

    The op is not exported, has no kernel outside XLA, and cannot be vectorised.
    """
    if tf.__internal__.get_enclosing_xla_context() is None:
        return tensor
    is_being_vectorized = "loop_body" in tensor.op.name and "/pfor" not in tensor.op.name
    return tensor if is_being_vectorized else xla.optimization_barrier(tensor)[0]


def has_custom_gradient(node: tf.compat.v1.NodeDef) -> bool:
    """Whether this is the op that `tf.custom_gradient` leaves in a graph. Only a private attribute shows it."""
    return node.op == "IdentityN" and "_gradient_op_type" in node.attr
