# The algorithm as a parameter. Each has its built-in space, and SAC gets fewer steps, as each costs it more.
env: Pendulum-v1
algo: {choice: [ppo, sac]}
total_timesteps: 60_000
per_algo:
  sac: {total_timesteps: 6_000}
search: {time_budget: 5m}
