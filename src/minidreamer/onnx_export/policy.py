"""One call of `agent.policy()`, with all that it remembers in one vector."""

import numpy as np
from onnx import ModelProto

from minidreamer.autograd import Tensor, concat, where
from minidreamer.compiler import jit
from minidreamer.onnx_export.printer import Printer
from minidreamer.onnx_export.spaces import action_outputs, fault_in, observation_inputs
from minidreamer.trained import Agent


def policy_model(agent: Agent) -> ModelProto:
    """`observation` and `state` in, `action` and `next_state` out. Zeros begin an episode.

    The state is the latent, the last action, and the number of calls that have returned it.
    """
    spec, latent_size = agent.interface.spec, agent.learner.latent_size
    networks = agent.learner.networks

    def step(readings: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        latent, previous, held = state[None, :latent_size], state[None, latent_size:-1], state[-1:]
        first = held.equal(0)
        latent = networks.see(latent, readings[None], previous, first, None)
        action = networks.act(latent, None)
        is_due = first + held.equal(agent.action_repeat)
        for block in spec.blocks if spec.masked else ():  # A held choice gives way once forbidden.
            allowed = readings[spec.mask][block]
            is_due += allowed.max() - (allowed * previous[0, spec.continuous :][block]).sum()
        memory = where(is_due, concat([latent[0], action[0]]), state[:-1])
        return memory[latent_size:], concat([memory, where(is_due, 1, held + 1)])

    onnx, shape = Printer(), (latent_size + spec.actions + 1,)
    readings = observation_inputs(onnx, agent.interface.observations)
    graph = jit(step).graph(np.empty(spec.readings), np.empty(shape))
    state = onnx.input("state", np.float32, shape)
    # A choice among classes would turn NaN into a plausible action.
    fault = fault_in(onnx, onnx("Concat", readings, state, axis=0))
    action, state = onnx.inline(graph, readings, state)
    action_outputs(onnx, action, agent.interface.actions, fault)
    onnx.output("next_state", onnx("Add", state, fault), np.float32, shape)
    return onnx.model()
