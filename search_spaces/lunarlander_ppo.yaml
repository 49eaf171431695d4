# A harder task with many envs and normalised observations. Needs the box2d extra.
env:
  id: LunarLander-v3
  n_envs: 16
  normalize: true
algo: ppo
total_timesteps: 120_000
hyperparams:
  learning_rate: {loguniform: [5e-4, 5e-3], schedule: linear}
  gamma: {near_one: [0.98, 0.999]}
  gae_lambda: {near_one: [0.9, 0.99]}
  n_steps: {pow2: [64, 256]}
  batch_size: {pow2: [64, 256]}
  n_epochs: {int: [4, 12]}
  ent_coef: {loguniform: [1e-4, 0.02]}
eval: {every: 30_000, episodes: 8}
search: {trials: 14, searcher: {name: tpe, startup_trials: 5}}
confirm: {top: 2, seeds: 1, test_seeds: 3}
