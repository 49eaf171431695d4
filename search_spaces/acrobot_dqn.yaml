# DQN's exploration and update rhythm, with a constraint that keeps every trial's cost alike.
env: Acrobot-v1
algo: dqn
total_timesteps: 25_000
hyperparams:
  learning_rate: {loguniform: [2e-4, 5e-3]}
  batch_size: {pow2: [32, 128]}
  train_freq: {pow2: [4, 64]}
  gradient_steps: {pow2: [1, 32]}
  target_update_interval: {logint: [50, 2000]}
  exploration_fraction: {uniform: [0.05, 0.4]}
  n_steps: {int: [1, 5]}
constraints: ["train_freq / 4 <= gradient_steps <= train_freq / 2"]
eval: {every: 5000}
search: {trials: 24}
confirm: {top: 2, seeds: 2, test_seeds: 4}
