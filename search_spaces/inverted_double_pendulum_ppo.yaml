# A MuJoCo task, with a setting that is searched only where another is on. Needs the mujoco extra.
env:
  id: InvertedDoublePendulum-v5
  n_envs: 4
  normalize: true
algo: ppo
total_timesteps: 40_000
hyperparams:
  learning_rate: {loguniform: [3e-4, 5e-3], schedule: linear}
  gamma: {near_one: [0.95, 0.995]}
  n_steps: {pow2: [64, 512]}
  batch_size: {pow2: [64, 256]}
  use_sde: {choice: [false, true]}
  sde_sample_freq: {choice: [4, 16], when: {use_sde: true}}
  policy_kwargs:
    log_std_init: {uniform: [-2, 0]}
eval: {every: 10_000, episodes: 5}
search: {trials: 20, searcher: {name: tpe, startup_trials: 6}}
confirm: {top: 2, seeds: 2, test_seeds: 3}
