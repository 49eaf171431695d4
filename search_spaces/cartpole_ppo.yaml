# PPO on CartPole, with ranges of one's own.
env:
  id: CartPole-v1
  n_envs: 8
algo: ppo
total_timesteps: 20_480
hyperparams:
  learning_rate: {loguniform: [1e-4, 1e-2], schedule: linear}
  gamma: {near_one: [0.9, 0.999]}
  gae_lambda: {near_one: [0.7, 0.99]}
  n_steps: {pow2: [16, 256]}
  batch_size: {pow2: [32, 256]}
  n_epochs: {int: [3, 20]}
  ent_coef: {loguniform: [1e-6, 0.03]}
  policy_kwargs:
    activation_fn: {choice: [tanh, relu]}
constraints: ["batch_size <= n_steps * n_envs"]
baseline: {n_steps: 256}  # with 8 envs, the rollout of 2,048 steps that SB3's defaults assume
search:
  trials: 30
