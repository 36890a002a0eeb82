"""A whole policy as one ONNX graph: scaling, history, belief and action decoding."""

from importlib.util import find_spec
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, PyTree

from shiftrl._errors import InputError
from shiftrl.control.features import FeatureExtractor, Step
from shiftrl.control.networks import Network
from shiftrl.control.sensors import open_reader
from shiftrl.data.spaces import ContinuousActions, Interface, Vectors

OPSET, IR_VERSION = 21, 10


def as_onnx(
    interface: Interface, view: FeatureExtractor, context: PyTree, network: Network
) -> bytes:
    """The file's content. `state` is a flag that the run has begun, the memory, and the action."""
    observations, actions = interface.observations, interface.actions
    if not isinstance(observations, Vectors):
        raise InputError(
            "a policy for images cannot be exported: its frames are resampled and searched "
            "outside the compiled step. Run it in Python, with `shiftrl.load`"
        )
    if find_spec("jax2onnx") is None:
        raise InputError("exporting needs the extra `onnx`: pip install 'shiftrl[onnx]'")
    from jax2onnx import to_onnx

    view = view.for_export()
    flat, unpack = ravel_pytree((view.blank(), actions.blank(1)[0]))
    blank = np.asarray(flat, np.float32)

    def step(observation: Array, reward: Array, state: Array) -> tuple[Array, Array]:
        first = state[0] == 0
        packed = jnp.where(first, blank, state[1:])
        memory, previous = unpack(packed)
        seen = Step(observation, previous, jnp.where(first, 0, reward), first)
        memory, features = view(memory, seen, context)
        chosen = network.act(features)
        onward = jnp.concatenate([jnp.ones(1), ravel_pytree((memory, chosen))[0]])
        if not view.takes_gaps:
            # Python would refuse such a step. Here the last action holds.
            sound = jnp.sum(0 * observation) + jnp.sum(0 * features) + jnp.sum(0 * onward) == 0
            chosen, onward = jnp.where(sound, chosen, previous), jnp.where(sound, onward, state)
        action = actions.in_units(chosen)
        if isinstance(actions, ContinuousActions):
            action = action.clip(*actions.bounds)
        return action.reshape(actions.shape), onward

    shapes = [observations.shape, (), (1 + len(blank),)]
    inputs = [jax.ShapeDtypeStruct(shape, np.float32) for shape in shapes]
    row = to_onnx(step, inputs, opset=OPSET)
    read = open_reader(context, observations.shape)
    offsets = None if read is None else read(np.zeros(observations.shape))
    return _over_a_batch(row, interface, offsets, shapes[2]).SerializeToString()


def _over_a_batch(row: Any, interface: Interface, offsets: np.ndarray | None, state: Any) -> Any:
    """A model that runs the graph of one `row` on each row of a batch.

    Fixed shapes let a runtime fold that graph down to far fewer steps.
    """
    from onnx import TensorProto, helper, numpy_helper

    def tensor(name: str, dtype: str, shape: tuple[int, ...]) -> Any:
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return helper.make_tensor_value_info(name, kind, ["batch", *shape])

    observations, actions = interface.observations, interface.actions
    assert isinstance(observations, Vectors)
    inputs = [
        tensor("observation", observations.dtype, observations.shape),
        tensor("reward", "float32", ()),
        tensor("state", "float32", state),
    ]
    outputs = [
        tensor("action", actions.dtype, actions.shape),
        tensor("next_state", "float32", state),
    ]
    node, nodes, seen = helper.make_node, [], "observation"
    if offsets is not None:
        nodes = [
            node("Cast", [seen], ["precise"], to=TensorProto.DOUBLE),
            node("Constant", [], ["offsets"], value=numpy_helper.from_array(offsets)),
            node("Add", ["precise", "offsets"], [seen := "centred"]),
        ]
    # Runtimes warn about constants that nothing reads.
    read = {name for each in row.graph.node for name in each.input}
    for unread in [each for each in row.graph.initializer if each.name not in read]:
        row.graph.initializer.remove(unread)
    scan = {"body": row.graph, "num_scan_inputs": 3}
    nodes += [
        node("Cast", [seen], ["seen"], to=TensorProto.FLOAT),
        node("Scan", ["seen", "reward", "state"], ["chosen", "next_state"], **scan),
        node("Cast", ["chosen"], ["action"], to=outputs[0].type.tensor_type.elem_type),
    ]
    graph = helper.make_graph(nodes, "policy", inputs, outputs, doc_string=str(interface))
    return helper.make_model(graph, opset_imports=row.opset_import, ir_version=IR_VERSION)
