# Population-based training: weak members take over the weights of strong ones, and vary their settings.
env:
  id: Pendulum-v1
  n_envs: 8
  normalize: true
algo: ppo
total_timesteps: 100_000
hyperparams:
  learning_rate: {loguniform: [1e-4, 5e-3]}
  gamma: {near_one: [0.85, 0.99]}
  clip_range: {uniform: [0.1, 0.4]}
  n_epochs: {int: [4, 12]}
  n_steps: 256
  batch_size: 128
search:
  trials: 12
  scheduler: {name: pbt, interval: 2}
confirm: false
