hyperparams:
  learning_rate: {loguniform: [1e-4, 3e-3]}
  gamma: {near_one: [0.9, 0.999]}
  tau: {loguniform: [0.002, 0.05]}
  batch_size: {pow2: [64, 256]}
  action_noise:
    type: {choice: [normal, ornstein_uhlenbeck]}
    sigma: {uniform: [0.05, 0.5]}
  policy_kwargs:
    net_arch: {choice: [[64, 64], [256, 256], [400, 300]]}
