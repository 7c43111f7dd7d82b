"""One test for each use of TensorFlow's private parts, so that a new release shows which of them it breaks."""

import gc
import weakref

import numpy as np
import tensorflow as tf
from helpers import two_cpus, unconnected_tpu_strategy

from tfcore import tf_internals


def test_module_leaves_have_their_paths_and_no_bookkeeping():
    outer, inner = tf.Module(), tf.Module()
    inner.w, outer.layers, outer.rate = tf.Variable(1.0), [inner], 0.5
    with outer.name_scope:
        leaves = tf_internals.module_leaves(outer)
    assert leaves["layers/0/w"] is inner.w and leaves["rate"] == 0.5
    assert {path for path in leaves if not path.endswith("_name")} == {"layers/0", "layers/0/w", "rate"}


def test_bookkeeping_covers_what_a_module_sets_when_it_is_used():
    module = tf.Module()
    before = set(vars(module))
    module.w = tf.Variable(1.0)
    assert len(module.trainable_variables) == 1
    assert [name for name in vars(module).keys() - before if not tf_internals.is_module_bookkeeping(name)] == ["w"]


def test_a_local_variable_is_not_mirrored_inside_a_strategy():
    with two_cpus().scope():
        mirrored = tf.Variable(1.0)
        with tf_internals.local_variables():
            local = tf.Variable(1.0)
    assert isinstance(mirrored, tf.distribute.DistributedValues)
    assert not isinstance(local, tf.distribute.DistributedValues)


def test_a_tpu_packs_variables_until_that_is_disabled():
    with (strategy := unconnected_tpu_strategy()).scope():
        packed = tf.Variable(1.0)
        tf_internals.disable_packed_variables(strategy)
        plain = tf.Variable(1.0)
    assert [tf_internals.is_packed(each) for each in (packed, plain, tf.Variable(1.0))] == [True, False, False]


def test_a_temporary_seed_repeats_and_leaves_the_outer_stream_alone():
    def draw():
        return float(tf.random.uniform([]))

    def draw_under(seed):
        with tf_internals.temporary_seed(seed):
            return draw()

    with tf_internals.temporary_seed(7):
        undisturbed = [draw(), draw()]
    with tf_internals.temporary_seed(7):
        first, inner, second = draw(), [draw_under(1), draw_under(1), draw_under(2)], draw()
    assert [first, second] == undisturbed
    assert inner[0] == inner[1] != inner[2]


def test_a_function_sees_a_new_python_value_once_its_traces_are_cleared():
    scale = [2.0]
    function = tf.function(lambda x: x * scale[0], autograph=False)
    results, scale[0] = [float(function(tf.ones([])))], 3.0
    results.append(float(function(tf.ones([]))))
    tf_internals.clear_traces(function)
    assert [*results, float(function(tf.ones([])))] == [2, 2, 3]


def test_the_graph_of_a_called_function_has_its_ops_and_shapes():
    inner = tf.function(tf.exp, autograph=False)
    graph = tf.function(lambda x: inner(x), autograph=False).get_concrete_function(tf.zeros([3])).graph
    [call] = [op for op in graph.get_operations() if op.type == "PartitionedCall"]
    body = tf_internals.function_graph(call, call.get_attr("f").name)
    assert [op.outputs[0].shape for op in body.get_operations() if op.type == "Exp"] == [[3]]


def test_a_registered_function_outlives_its_variable_and_runs_on_another():
    def register():
        variable = tf.Variable(2.0)
        traced = tf.function(lambda x: x * variable, autograph=False).get_concrete_function(tf.ones([]))
        tf_internals.keep_registered(traced)
        return traced.name, weakref.ref(variable)

    name, first = register()
    gc.collect()
    other = tf.Variable(5.0)
    assert first() is None
    assert [float(each) for each in tf_internals.function_by_name(name, 1)([tf.constant(3.0), other.handle])] == [15]


def test_a_fusion_barrier_reaches_xla_and_does_nothing_elsewhere():
    def doubled(x):
        return tf_internals.fusion_barrier(x * 2)

    x, compiled = tf.range(6.0), tf.function(doubled, jit_compile=True, autograph=False)
    vectorized = tf.function(lambda x: tf.vectorized_map(doubled, x), jit_compile=True, autograph=False)
    assert "opt-barrier" in compiled.experimental_get_compiler_ir(x)(stage="hlo")
    for function in (doubled, compiled, vectorized):
        np.testing.assert_array_equal(function(x), np.arange(6) * 2)


def test_a_custom_gradient_is_told_from_a_plain_identity():
    def has_one(function):
        graph = tf.function(function, autograph=False).get_concrete_function(tf.ones([])).graph
        return any(map(tf_internals.has_custom_gradient, graph.as_graph_def().node))

    assert has_one(tf.custom_gradient(lambda x: (tf.identity(x), lambda gradient: -gradient)))
    assert not has_one(lambda x: tf.identity_n([x]))
