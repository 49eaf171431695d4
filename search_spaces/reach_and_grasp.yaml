# Your own env, in a module beside this file, tuned for the share of grasps that succeed and not for reward.
# That makes it safe to search a term of the reward too.
env:
  id: reach_and_grasp:ReachAndGrasp-v0
  kwargs:
    knock_penalty: {uniform: [0, 1]}
  eval_kwargs:
    knock_penalty: 0.5
  n_envs: 8
algo: ppo
total_timesteps: 40_000
hyperparams:
  learning_rate: {loguniform: [3e-4, 5e-3], schedule: linear}
  gamma: {near_one: [0.8, 0.99]}
  n_steps: {pow2: [32, 512]}
  batch_size: {pow2: [64, 256]}
  ent_coef: {loguniform: [1e-5, 0.02]}
  policy_kwargs:
    log_std_init: {uniform: [-1.5, 0]}
eval: {episodes: 30}
search: {trials: 40, metric: success_rate}
confirm: {top: 2, seeds: 2, test_seeds: 4}
log:
  info: {knocks: sum, distance: last}
