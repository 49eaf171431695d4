# Tuned under the usual gravity and tested under a stronger one. Two guesses of our own are tried first.
env:
  id: Pendulum-v1
  test_kwargs: {g: 11.0}
algo: ppo
total_timesteps: 50_000
search:
  time_budget: 3m
  try_first:
    - {gamma: 0.9, learning_rate: 1e-3, n_steps: 256}
    - {gamma: 0.95, learning_rate: 1e-3, n_steps: 512, use_sde: true}
