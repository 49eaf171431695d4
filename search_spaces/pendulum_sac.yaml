# An off-policy search on continuous actions: how well can SAC swing up a pendulum in 25 episodes?
env: Pendulum-v1
algo: sac
total_timesteps: 5000
hyperparams:
  learning_rate: {loguniform: [3e-4, 1e-2]}
  gamma: {near_one: [0.9, 0.995]}
  tau: {loguniform: [0.005, 0.1]}
  batch_size: {pow2: [32, 128]}
  policy_kwargs:
    net_arch: [64, 64]
eval: {every: 1000}
# Little is learnt by the first evaluations, so no trial is stopped before the third.
search: {trials: 30, scheduler: {name: asha, grace: 3}}
confirm: {top: 2, seeds: 2, test_seeds: 4}
