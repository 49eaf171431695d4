hyperparams:
  learning_rate: {loguniform: [1e-4, 3e-3]}
  gamma: {near_one: [0.9, 0.999]}
  tau: {loguniform: [0.002, 0.05]}
  batch_size: {pow2: [64, 256]}
  top_quantiles_to_drop_per_net: {int: [0, 5]}
  policy_kwargs:
    net_arch: {choice: [[64, 64], [128, 128], [256, 256]]}
