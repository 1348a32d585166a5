"""Control an environment with an exported policy, and nothing of minidreamer's.

minidreamer export RUN --out policy.onnx
python onnx_control_loop.py policy.onnx Pendulum-v1
"""

import sys

import gymnasium
import numpy as np
import onnxruntime

policy, env = onnxruntime.InferenceSession(sys.argv[1]), gymnasium.make(sys.argv[2])

observation, _ = env.reset(seed=0)
state = np.zeros(policy.get_inputs()[-1].shape, np.float32)  # Zeros begin an episode.
score, over = 0.0, False
while not over:
    action, state = policy.run(None, {"observation": observation, "state": state})
    observation, reward, terminated, truncated, _ = env.step(action)
    score, over = score + reward, terminated or truncated
print(f"return {score:.2f}")
