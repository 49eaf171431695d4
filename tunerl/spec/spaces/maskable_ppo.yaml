hyperparams:
  learning_rate: {loguniform: [1e-4, 3e-3], schedule: linear}
  gamma: {near_one: [0.9, 0.999]}
  gae_lambda: {near_one: [0.8, 0.99]}
  n_steps: {pow2: [32, 2048]}
  batch_size: {pow2: [32, 256]}
  n_epochs: {int: [3, 20]}
  clip_range: {uniform: [0.1, 0.4]}
  ent_coef: {loguniform: [1e-6, 0.03]}
  policy_kwargs:
    activation_fn: {choice: [tanh, relu]}
constraints: ["batch_size <= n_steps * n_envs"]
