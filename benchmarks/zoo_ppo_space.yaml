# The PPO space of rl_zoo3 2.9.2 (`sample_ppo_params`). versus_zoo.py sets the task and the size, and adds
# what the Zoo keeps from its recipe for that task.
env:
  id: CartPole-v1
  n_envs: 8
algo: ppo
total_timesteps: 30_000
hyperparams:
  # No constraint, as the Zoo has none: SB3 takes a batch that is larger than the rollout as the whole rollout.
  batch_size: {pow2: [4, 1024]}
  n_steps: {pow2: [32, 4096]}
  gamma: {near_one: [0.97, 0.9999]}
  gae_lambda: {near_one: [0.9, 0.9999]}
  # No schedules: a drawn number replaces the recipe's `lin_...`.
  learning_rate: {loguniform: [1e-5, 2e-3]}
  clip_range: {choice: [0.1, 0.2, 0.3, 0.4]}
  ent_coef: {loguniform: [1e-8, 0.1]}
  n_epochs: {choice: [1, 5, 10, 20]}
  max_grad_norm: {uniform: [0.3, 2]}
  policy_kwargs:
    net_arch: {choice: [{pi: [64], vf: [64]}, {pi: [64, 64], vf: [64, 64]}, {pi: [256, 256], vf: [256, 256]}]}
    activation_fn: {choice: [tanh, relu]}
search:
  trials: 30
