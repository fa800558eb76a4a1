"""A function that gives its own gradient, wrapped as an operation of torch or JAX."""

from collections.abc import Callable
from typing import Any

import numpy as np

from factoralg.errors import InvalidInput
from factoralg.runtime.jit import Array
from factoralg.runtime.threads import load

ValueAndGradient = Callable[[Any], tuple[Any, Array]]

_FIRST_ONLY = "log Z from an engine has first derivatives only. For second ones, see fa.covariance."


def in_torch(both: ValueAndGradient) -> Callable[[Any], Any]:
    torch = load("torch", "torch")

    class LogPartition(torch.autograd.Function):  # type: ignore[name-defined]
        @staticmethod
        def forward(logs: Any) -> tuple[Any, ...]:
            found = both(logs.detach().to("cpu", torch.float64).numpy())
            kind = logs.dtype if logs.is_floating_point() else torch.float64
            return tuple(torch.from_numpy(np.array(part, float)).to(logs.device, kind) for part in found)

        @staticmethod
        def setup_context(context: Any, inputs: Any, outputs: Any) -> None:
            context.set_materialize_grads(False)
            context.save_for_backward(outputs[1])

        @staticmethod
        def backward(context: Any, of_value: Any, of_gradient: Any) -> Any:
            if of_gradient is not None:
                raise InvalidInput(_FIRST_ONLY)
            return None if of_value is None else of_value[..., None] * context.saved_tensors[0]

        @staticmethod
        def vmap(info: Any, axes: Any, logs: Any) -> Any:
            return LogPartition.apply(logs.movedim(axes[0], 0)), (0, 0)

    apply = torch.compiler.disable(LogPartition.apply)
    return lambda logs: apply(torch.as_tensor(logs))[0]


def in_jax(both: ValueAndGradient) -> Callable[[Any], Any]:
    jax = load("jax", "jax")

    def call(logs: Any) -> Any:
        def run(array: Any) -> tuple[Array, ...]:
            return tuple(np.asarray(part, array.dtype) for part in both(np.asarray(array)))

        kinds = tuple(jax.ShapeDtypeStruct(shape, logs.dtype) for shape in (logs.shape[:-1], logs.shape))
        return jax.pure_callback(run, kinds, logs, vmap_method="broadcast_all")

    log_z = jax.custom_jvp(lambda logs: call(logs)[0])

    @log_z.defjvp
    def _(primals: Any, tangents: Any) -> Any:
        value, gradient = call(primals[0])
        return value, (gradient * tangents[0]).sum(axis=-1)

    return lambda logs: log_z(1.0 * jax.numpy.asarray(logs))


WRAPPERS = {"torch": in_torch, "jax": in_jax}
