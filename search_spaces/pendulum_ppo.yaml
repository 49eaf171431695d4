# PPO on Pendulum, the README's demo: the built-in space, and as many trials as fit in the time.
env: Pendulum-v1
algo: ppo
total_timesteps: 50_000
search:
  time_budget: 80s
