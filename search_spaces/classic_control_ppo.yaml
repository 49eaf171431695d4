# One config for three envs. The cheap one comes first, so that weak configs stop there.
env:
  - CartPole-v1
  - Acrobot-v1
  - {id: Pendulum-v1, total_timesteps: 60_000}
algo: ppo
total_timesteps: 30_000
search: {time_budget: 10m}
