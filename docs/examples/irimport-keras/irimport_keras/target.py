"""Which nodes Keras takes, and the model that is built of them."""

import base64
import contextlib
import tempfile
from pathlib import Path

import keras
import numpy as np

import irimport
from irimport import DType, TensorType, kit, ops
from irimport_keras import kernels
from irimport_keras.layers import LAYERS, has_layer

_HELD = {"bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32"}
_DECIDING = (ops.check, ops.read_dims, ops.if_, ops.while_)


def _dtype(value):
    return KERAS.carrier(value.dtype).numpy.name


def _spec(value):
    shape = [dim if isinstance(dim, int) else None for dim in value.shape]
    return keras.KerasTensor(shape, _dtype(value))


def _is_held(value):
    return isinstance(value.type, TensorType) and value.has_rank and value.dtype.numpy.name in _HELD


def _from_numpy(array):
    held = np.array(array, "int32" if array.dtype == np.int64 else None)
    if held.dtype != array.dtype and (held != array).any():
        raise irimport.UnsupportedError(f"{array[held != array][0]} exceeds the 32 bits of Keras")
    return keras.ops.convert_to_tensor(held)


def _scope(path):
    """Keras takes the path of a variable from the scopes that it is made in."""
    scopes = contextlib.ExitStack()
    for name in path[:-1]:
        scopes.enter_context(keras.name_scope(name))
    return scopes


class Block(keras.Model):
    """A module of the imported model. One without a `walk` only holds others."""

    def __init__(self, name, children, variables, walk):
        super().__init__(name=name, autocast=False)
        self.parts, self.own, self.walk = dict(children), dict(variables), walk
        self.built = True

    def call(self, *inputs, sizes=()):
        """Run the module. Keras itself hands `training` down to the layers."""
        return self.walk(*inputs, sizes=sizes)

    def compute_output_spec(self, *_, **__):
        """The types that irimport has inferred."""
        specs = tuple(map(_spec, self.walk.outputs))
        return specs[0] if len(specs) == 1 else specs


@keras.saving.register_keras_serializable("irimport")
class ImportedModel(Block):
    """It takes one tensor, a list of them, or a dict by the names of the model's inputs."""

    def call(self, inputs, training=None):  # noqa: ARG002
        """Run the model. `fit` sets `training` only if it is named here."""
        inputs = keras.tree.map_structure(keras.ops.convert_to_tensor, inputs)  # In 32 bits.
        args, named = ((), inputs) if isinstance(inputs, dict) else (keras.tree.flatten(inputs), {})
        return self.walk(*kit.checked_inputs(KERAS, self.walk.inputs, *args, **named))

    def get_config(self):
        """The converted model. Keras stores the weights as they are now beside it."""
        with tempfile.TemporaryDirectory() as folder:
            irimport.save(self.source, path := Path(folder, "model.irm"))
            return {"irm": base64.b64encode(path.read_bytes()).decode()}

    @classmethod
    def from_config(cls, config):
        """The model as it was imported."""
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            (path := Path(folder, "model.irm")).write_bytes(base64.b64decode(config["irm"]))
            return irimport.build(path, KERAS)


class KerasWalker(kit.ModuleWalker):
    """Makes a layer of each layer, and a nested model of each module."""

    def variable(self, value):
        """A weight that is in none of Keras's layers."""
        path, trainable = self.tree.paths[value][0], value.role is irimport.Role.PARAMETER
        options = {"trainable": trainable, "autocast": False, "name": path[-1]}
        with _scope(path):
            return keras.Variable(self.constant(value), dtype=_dtype(value), **options)

    def kernel(self, node):
        """The target's, on the values of variables, and giving the inferred dtype."""
        kernel = super().kernel(node)

        def typed(*operands, **params):
            tensors = [x if x is None else keras.ops.convert_to_tensor(x) for x in operands]
            return keras.ops.cast(kernel(*tensors, **params), _dtype(node.outputs[0]))

        return kernel and typed

    def is_layer(self, node):
        """Whether Keras has a layer for `node`."""
        return has_layer(node)

    def layer(self, layer):
        """One of Keras's layers, built and with its weights."""
        node, named = layer.node, {"name": layer.path[-1], "dtype": _dtype(layer.node.outputs[0])}
        weights = {name: value.constant for name, value in layer.weights.items()}
        made, arrays = LAYERS[node.op](node, named, **weights)
        with _scope(layer.path):
            made(_spec(node.inputs[0]))
        made.set_weights([np.array(each) for each in arrays if each is not None])
        return made

    def module(self, module, children, variables, forward):
        """A nested model, which is called once so that `summary` has its shapes."""
        if not module.path:
            return ImportedModel("imported", children, variables, forward)
        block = Block(module.path[-1], children, variables, forward)
        if forward and forward.inputs:
            block(*map(_spec, forward.inputs))
        return block


class KerasTarget(irimport.Target):
    """Takes tensors of up to 32 bits. Those of int64 are held in int32, as Keras does."""

    def accepts(self, node):
        """Whether the target takes `node` as it is."""
        values = filter(None, (*node.inputs, *node.outputs))
        return all(map(_is_held, values)) and super().accepts(node)

    def carrier(self, dtype):
        """The element type of the tensors that hold `dtype`."""
        return DType.INT32 if dtype is DType.INT64 else dtype

    def dtype_of(self, tensor):
        """The element type of a tensor of any back end."""
        return DType.from_numpy(np.dtype(keras.backend.standardize_dtype(tensor.dtype)))

    def build(self, model):
        """The model as a `keras.Model`."""
        for value in (*model.graph.inputs, *model.graph.outputs, *model.graph.initializers):
            if not _is_held(value):
                raise irimport.UnsupportedError(f"Keras cannot hold {value.name!r}: {value.type}")
        built = KerasWalker(self).build(model)
        built.source = model
        # Where Python must read a tensor to go on, `fit` and `predict` cannot compile the model.
        built.supports_jit = not any(node.op in _DECIDING for node in model.graph.walk())
        return built

    def call(self, built, inputs):
        """Keras takes all inputs in one list."""
        return built(list(inputs), training=False)


KERAS = KerasTarget("keras", from_numpy=_from_numpy, to_numpy=keras.ops.convert_to_numpy)
kernels.implement(KERAS)
