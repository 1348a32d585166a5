"""Ask a run's world model what comes next, and check it: python predict.py RUN"""

import sys

import minidreamer

agent = minidreamer.load(sys.argv[1])
env, policy = agent.make_env(), agent.policy()

observations, actions = [env.reset(seed=0)[0]], []
for _ in range(10):
    for _ in range(agent.action_repeat):  # one model step
        action = policy(observations[-1])
        observation, *_ = env.step(action)
    observations.append(observation)
    actions.append(action)

# The model sees five steps, and then only the actions.
future = agent.predict(observations[:6], actions[:5], actions[5:])
for imagined, real in zip(future.observations, observations[6:], strict=True):
    print("imagined", imagined[:4].round(2), "real", real[:4].round(2))
