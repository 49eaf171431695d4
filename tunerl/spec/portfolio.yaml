# Written by benchmarks/build_portfolio.py.
ppo:
  discrete:
  - env.n_envs: 4
    env.normalize: true
    hyperparams.learning_rate: 0.001
    hyperparams.gamma: 0.997
    hyperparams.gae_lambda: 0.97
    hyperparams.n_steps: 256
    hyperparams.batch_size: 64
    hyperparams.n_epochs: 8
    hyperparams.clip_range: 0.2
    hyperparams.ent_coef: 0.005
    hyperparams.policy_kwargs.activation_fn: tanh
    hyperparams.policy_kwargs.net_arch: [64, 64]
  - env.n_envs: 8
    env.normalize: true
    hyperparams.learning_rate: 0.0015
    hyperparams.gamma: 0.99
    hyperparams.gae_lambda: 0.95
    hyperparams.n_steps: 64
    hyperparams.batch_size: 128
    hyperparams.n_epochs: 10
    hyperparams.clip_range: 0.2
    hyperparams.ent_coef: 1.0e-06
    hyperparams.policy_kwargs.activation_fn: tanh
    hyperparams.policy_kwargs.net_arch: [64, 64]
  - env.n_envs: 8
    env.normalize: true
    hyperparams.learning_rate: 0.001306
    hyperparams.gamma: 0.99
    hyperparams.gae_lambda: 0.9874
    hyperparams.n_steps: 64
    hyperparams.batch_size: 64
    hyperparams.n_epochs: 18
    hyperparams.clip_range: 0.2
    hyperparams.ent_coef: 1.0e-06
    hyperparams.policy_kwargs.activation_fn: relu
    hyperparams.policy_kwargs.net_arch: [64, 64]
  - env.n_envs: 2
    env.normalize: true
    hyperparams.learning_rate: 0.0007486
    hyperparams.gamma: 0.98
    hyperparams.gae_lambda: 0.9486
    hyperparams.n_steps: 1024
    hyperparams.batch_size: 128
    hyperparams.n_epochs: 13
    hyperparams.clip_range: 0.4
    hyperparams.ent_coef: 1.051e-06
    hyperparams.policy_kwargs.activation_fn: tanh
    hyperparams.policy_kwargs.net_arch: [64, 64]
  - env.n_envs: 2
    env.normalize: true
    hyperparams.learning_rate: 0.0003
    hyperparams.gamma: 0.992
    hyperparams.gae_lambda: 0.951
    hyperparams.n_steps: 256
    hyperparams.batch_size: 64
    hyperparams.n_epochs: 14
    hyperparams.clip_range: 0.1289
    hyperparams.ent_coef: 1.314e-06
    hyperparams.policy_kwargs.activation_fn: tanh
    hyperparams.policy_kwargs.net_arch: [64, 64]
  - env.n_envs: 8
    env.normalize: true
    hyperparams.learning_rate: 0.0003
    hyperparams.gamma: 0.999
    hyperparams.gae_lambda: 0.95
    hyperparams.n_steps: 512
    hyperparams.batch_size: 64
    hyperparams.n_epochs: 10
    hyperparams.clip_range: 0.18
    hyperparams.ent_coef: 1.0e-06
    hyperparams.policy_kwargs.activation_fn: tanh
    hyperparams.policy_kwargs.net_arch: [64, 64]
  continuous:
  - env.n_envs: 4
    env.normalize: true
    hyperparams.learning_rate: 0.001
    hyperparams.gamma: 0.997
    hyperparams.gae_lambda: 0.97
    hyperparams.n_steps: 256
    hyperparams.batch_size: 64
    hyperparams.n_epochs: 8
    hyperparams.clip_range: 0.2
    hyperparams.ent_coef: 0.005
    hyperparams.policy_kwargs.activation_fn: tanh
    hyperparams.policy_kwargs.log_std_init: -1.0
    hyperparams.policy_kwargs.net_arch: [64, 64]
    hyperparams.use_sde: false
  - env.n_envs: 8
    env.normalize: true
    hyperparams.learning_rate: 0.001306
    hyperparams.gamma: 0.99
    hyperparams.gae_lambda: 0.9874
    hyperparams.n_steps: 64
    hyperparams.batch_size: 64
    hyperparams.n_epochs: 18
    hyperparams.clip_range: 0.2
    hyperparams.ent_coef: 1.0e-06
    hyperparams.policy_kwargs.activation_fn: relu
    hyperparams.policy_kwargs.log_std_init: -0.1089
    hyperparams.policy_kwargs.net_arch: [64, 64]
    hyperparams.use_sde: false
  - env.n_envs: 8
    env.normalize: true
    hyperparams.learning_rate: 0.0015
    hyperparams.gamma: 0.99
    hyperparams.gae_lambda: 0.95
    hyperparams.n_steps: 64
    hyperparams.batch_size: 128
    hyperparams.n_epochs: 10
    hyperparams.clip_range: 0.2
    hyperparams.ent_coef: 1.0e-06
    hyperparams.policy_kwargs.activation_fn: tanh
    hyperparams.policy_kwargs.log_std_init: -0.5
    hyperparams.policy_kwargs.net_arch: [64, 64]
    hyperparams.use_sde: false
  - env.n_envs: 2
    env.normalize: true
    hyperparams.learning_rate: 0.0007486
    hyperparams.gamma: 0.98
    hyperparams.gae_lambda: 0.9486
    hyperparams.n_steps: 1024
    hyperparams.batch_size: 128
    hyperparams.n_epochs: 13
    hyperparams.clip_range: 0.4
    hyperparams.ent_coef: 1.051e-06
    hyperparams.policy_kwargs.activation_fn: tanh
    hyperparams.policy_kwargs.log_std_init: -0.7108
    hyperparams.policy_kwargs.net_arch: [64, 64]
    hyperparams.use_sde: false
  - env.n_envs: 4
    env.normalize: false
    hyperparams.learning_rate: 0.001
    hyperparams.gamma: 0.9
    hyperparams.gae_lambda: 0.95
    hyperparams.n_steps: 1024
    hyperparams.batch_size: 64
    hyperparams.n_epochs: 10
    hyperparams.clip_range: 0.2
    hyperparams.ent_coef: 1.0e-06
    hyperparams.policy_kwargs.activation_fn: tanh
    hyperparams.policy_kwargs.log_std_init: -1.25
    hyperparams.policy_kwargs.net_arch: [64, 64]
    hyperparams.use_sde: true
    hyperparams.sde_sample_freq: 4
  - env.n_envs: 4
    env.normalize: false
    hyperparams.learning_rate: 0.001878
    hyperparams.gamma: 0.9
    hyperparams.gae_lambda: 0.95
    hyperparams.n_steps: 256
    hyperparams.batch_size: 64
    hyperparams.n_epochs: 10
    hyperparams.clip_range: 0.205
    hyperparams.ent_coef: 1.603e-06
    hyperparams.policy_kwargs.activation_fn: tanh
    hyperparams.policy_kwargs.log_std_init: -1.25
    hyperparams.policy_kwargs.net_arch: [64, 64]
    hyperparams.use_sde: true
    hyperparams.sde_sample_freq: 4
a2c:
  discrete:
  - env.n_envs: 4
    env.normalize: true
    hyperparams.learning_rate: 0.002
    hyperparams.gamma: 0.995
    hyperparams.gae_lambda: 1.0
    hyperparams.n_steps: 32
    hyperparams.ent_coef: 0.003
    hyperparams.vf_coef: 0.5
    hyperparams.normalize_advantage: false
    hyperparams.use_rms_prop: true
    hyperparams.policy_kwargs.activation_fn: tanh
    hyperparams.policy_kwargs.net_arch: [64, 64]
  - env.n_envs: 8
    env.normalize: true
    hyperparams.learning_rate: 0.007165
    hyperparams.gamma: 0.98
    hyperparams.gae_lambda: 0.95
    hyperparams.n_steps: 8
    hyperparams.ent_coef: 1.0e-06
    hyperparams.vf_coef: 0.3449
    hyperparams.normalize_advantage: true
    hyperparams.use_rms_prop: true
    hyperparams.policy_kwargs.activation_fn: relu
    hyperparams.policy_kwargs.net_arch: [128, 128]
  - env.n_envs: 4
    env.normalize: true
    hyperparams.learning_rate: 0.0007072
    hyperparams.gamma: 0.99
    hyperparams.gae_lambda: 1.0
    hyperparams.n_steps: 4
    hyperparams.ent_coef: 1.421e-06
    hyperparams.vf_coef: 0.5
    hyperparams.normalize_advantage: true
    hyperparams.use_rms_prop: true
    hyperparams.policy_kwargs.activation_fn: tanh
    hyperparams.policy_kwargs.net_arch: [128, 128]
  - env.n_envs: 8
    env.normalize: false
    hyperparams.learning_rate: 0.0007
    hyperparams.gamma: 0.99
    hyperparams.gae_lambda: 1.0
    hyperparams.n_steps: 4
    hyperparams.ent_coef: 1.0e-06
    hyperparams.vf_coef: 0.5
    hyperparams.normalize_advantage: false
    hyperparams.use_rms_prop: true
    hyperparams.policy_kwargs.activation_fn: tanh
    hyperparams.policy_kwargs.net_arch: [64, 64]
  - env.n_envs: 8
    env.normalize: true
    hyperparams.learning_rate: 0.000424
    hyperparams.gamma: 0.99
    hyperparams.gae_lambda: 0.9828
    hyperparams.n_steps: 4
    hyperparams.ent_coef: 1.0e-06
    hyperparams.vf_coef: 0.5
    hyperparams.normalize_advantage: false
    hyperparams.use_rms_prop: true
    hyperparams.policy_kwargs.activation_fn: tanh
    hyperparams.policy_kwargs.net_arch: [64, 64]
  - env.n_envs: 8
    env.normalize: true
    hyperparams.learning_rate: 0.0007
    hyperparams.gamma: 0.99
    hyperparams.gae_lambda: 1.0
    hyperparams.n_steps: 8
    hyperparams.ent_coef: 1.0e-06
    hyperparams.vf_coef: 0.5
    hyperparams.normalize_advantage: false
    hyperparams.use_rms_prop: true
    hyperparams.policy_kwargs.activation_fn: tanh
    hyperparams.policy_kwargs.net_arch: [128, 128]
  continuous:
  - env.n_envs: 8
    env.normalize: true
    hyperparams.learning_rate: 0.007165
    hyperparams.gamma: 0.98
    hyperparams.gae_lambda: 0.95
    hyperparams.n_steps: 8
    hyperparams.ent_coef: 1.0e-06
    hyperparams.vf_coef: 0.3449
    hyperparams.normalize_advantage: true
    hyperparams.use_rms_prop: true
    hyperparams.policy_kwargs.activation_fn: relu
    hyperparams.policy_kwargs.log_std_init: 0.266
    hyperparams.policy_kwargs.net_arch: [128, 128]
    hyperparams.use_sde: true
  - env.n_envs: 4
    env.normalize: true
    hyperparams.learning_rate: 0.002
    hyperparams.gamma: 0.995
    hyperparams.gae_lambda: 1.0
    hyperparams.n_steps: 32
    hyperparams.ent_coef: 0.003
    hyperparams.vf_coef: 0.5
    hyperparams.normalize_advantage: false
    hyperparams.use_rms_prop: true
    hyperparams.policy_kwargs.activation_fn: tanh
    hyperparams.policy_kwargs.log_std_init: -1.0
    hyperparams.policy_kwargs.net_arch: [64, 64]
    hyperparams.use_sde: false
  - env.n_envs: 4
    env.normalize: true
    hyperparams.learning_rate: 0.0007072
    hyperparams.gamma: 0.99
    hyperparams.gae_lambda: 1.0
    hyperparams.n_steps: 4
    hyperparams.ent_coef: 1.421e-06
    hyperparams.vf_coef: 0.5
    hyperparams.normalize_advantage: true
    hyperparams.use_rms_prop: true
    hyperparams.policy_kwargs.activation_fn: tanh
    hyperparams.policy_kwargs.log_std_init: -1.25
    hyperparams.policy_kwargs.net_arch: [128, 128]
    hyperparams.use_sde: false
  - env.n_envs: 4
    env.normalize: true
    hyperparams.learning_rate: 0.002
    hyperparams.gamma: 0.9883
    hyperparams.gae_lambda: 1.0
    hyperparams.n_steps: 64
    hyperparams.ent_coef: 0.003
    hyperparams.vf_coef: 0.5
    hyperparams.normalize_advantage: false
    hyperparams.use_rms_prop: true
    hyperparams.policy_kwargs.activation_fn: tanh
    hyperparams.policy_kwargs.log_std_init: -1.0
    hyperparams.policy_kwargs.net_arch: [64, 64]
    hyperparams.use_sde: false
  - env.n_envs: 8
    env.normalize: false
    hyperparams.learning_rate: 0.0007
    hyperparams.gamma: 0.99
    hyperparams.gae_lambda: 1.0
    hyperparams.n_steps: 4
    hyperparams.ent_coef: 1.0e-06
    hyperparams.vf_coef: 0.5
    hyperparams.normalize_advantage: false
    hyperparams.use_rms_prop: true
    hyperparams.policy_kwargs.activation_fn: tanh
    hyperparams.policy_kwargs.log_std_init: -1.25
    hyperparams.policy_kwargs.net_arch: [64, 64]
    hyperparams.use_sde: false
  - env.n_envs: 8
    env.normalize: true
    hyperparams.learning_rate: 0.000424
    hyperparams.gamma: 0.99
    hyperparams.gae_lambda: 0.9828
    hyperparams.n_steps: 4
    hyperparams.ent_coef: 1.0e-06
    hyperparams.vf_coef: 0.5
    hyperparams.normalize_advantage: false
    hyperparams.use_rms_prop: true
    hyperparams.policy_kwargs.activation_fn: tanh
    hyperparams.policy_kwargs.log_std_init: -1.763
    hyperparams.policy_kwargs.net_arch: [64, 64]
    hyperparams.use_sde: false
dqn:
  discrete:
  - env.normalize: false
    hyperparams.learning_rate: 0.004074
    hyperparams.gamma: 0.99
    hyperparams.batch_size: 256
    hyperparams.train_freq: 64
    hyperparams.gradient_steps: 16
    hyperparams.target_update_interval: 100
    hyperparams.exploration_fraction: 0.15
    hyperparams.exploration_final_eps: 0.05
    hyperparams.policy_kwargs.net_arch: [64, 64]
    hyperparams.n_steps: 5
    hyperparams.learning_starts: 1000
    hyperparams.buffer_size: 25000
  - env.normalize: true
    hyperparams.learning_rate: 0.003
    hyperparams.gamma: 0.98
    hyperparams.batch_size: 128
    hyperparams.train_freq: 16
    hyperparams.gradient_steps: 4
    hyperparams.target_update_interval: 500
    hyperparams.exploration_fraction: 0.25
    hyperparams.exploration_final_eps: 0.05
    hyperparams.policy_kwargs.net_arch: [64, 64]
    hyperparams.n_steps: 4
    hyperparams.learning_starts: 500
    hyperparams.buffer_size: 25000
  - env.normalize: true
    hyperparams.learning_rate: 0.001
    hyperparams.gamma: 0.99
    hyperparams.batch_size: 64
    hyperparams.train_freq: 16
    hyperparams.gradient_steps: 8
    hyperparams.target_update_interval: 200
    hyperparams.exploration_fraction: 0.2
    hyperparams.exploration_final_eps: 0.05
    hyperparams.policy_kwargs.net_arch: [128, 128]
    hyperparams.n_steps: 3
    hyperparams.learning_starts: 1000
    hyperparams.buffer_size: 25000
  - env.normalize: true
    hyperparams.learning_rate: 0.001
    hyperparams.gamma: 0.9883
    hyperparams.batch_size: 64
    hyperparams.train_freq: 4
    hyperparams.gradient_steps: 4
    hyperparams.target_update_interval: 200
    hyperparams.exploration_fraction: 0.147
    hyperparams.exploration_final_eps: 0.05
    hyperparams.policy_kwargs.net_arch: [128, 128]
    hyperparams.n_steps: 3
    hyperparams.learning_starts: 1000
    hyperparams.buffer_size: 25000
  - env.normalize: true
    hyperparams.learning_rate: 0.001317
    hyperparams.gamma: 0.98
    hyperparams.batch_size: 128
    hyperparams.train_freq: 32
    hyperparams.gradient_steps: 4
    hyperparams.target_update_interval: 303
    hyperparams.exploration_fraction: 0.1526
    hyperparams.exploration_final_eps: 0.05
    hyperparams.policy_kwargs.net_arch: [64, 64]
    hyperparams.n_steps: 4
    hyperparams.learning_starts: 240
    hyperparams.buffer_size: 25000
  - env.normalize: false
    hyperparams.learning_rate: 0.000419
    hyperparams.gamma: 0.9749
    hyperparams.batch_size: 64
    hyperparams.train_freq: 128
    hyperparams.gradient_steps: 128
    hyperparams.target_update_interval: 19
    hyperparams.exploration_fraction: 0.16
    hyperparams.exploration_final_eps: 0.02734
    hyperparams.policy_kwargs.net_arch: [256, 256]
    hyperparams.n_steps: 3
    hyperparams.learning_starts: 1000
    hyperparams.buffer_size: 16532
sac:
  continuous:
  - env.normalize: true
    hyperparams.learning_rate: 0.00258
    hyperparams.gamma: 0.99
    hyperparams.tau: 0.02
    hyperparams.batch_size: 128
    hyperparams.train_freq: 8
    hyperparams.gradient_steps: 8
    hyperparams.use_sde: false
    hyperparams.policy_kwargs.net_arch: [128, 128]
    hyperparams.n_steps: 1
    hyperparams.learning_starts: 142
    hyperparams.buffer_size: 3887
  - env.normalize: true
    hyperparams.learning_rate: 0.002
    hyperparams.gamma: 0.99
    hyperparams.tau: 0.02
    hyperparams.batch_size: 128
    hyperparams.train_freq: 8
    hyperparams.gradient_steps: 8
    hyperparams.use_sde: false
    hyperparams.policy_kwargs.net_arch: [128, 128]
    hyperparams.n_steps: 2
    hyperparams.learning_starts: 100
    hyperparams.buffer_size: 5000
  - env.normalize: false
    hyperparams.learning_rate: 0.003
    hyperparams.gamma: 0.98
    hyperparams.tau: 0.02
    hyperparams.batch_size: 128
    hyperparams.train_freq: 8
    hyperparams.gradient_steps: 8
    hyperparams.use_sde: false
    hyperparams.policy_kwargs.net_arch: [64, 64]
    hyperparams.n_steps: 3
    hyperparams.learning_starts: 100
    hyperparams.buffer_size: 5000
  - env.normalize: false
    hyperparams.learning_rate: 0.003
    hyperparams.gamma: 0.98
    hyperparams.tau: 0.02
    hyperparams.batch_size: 256
    hyperparams.train_freq: 8
    hyperparams.gradient_steps: 8
    hyperparams.use_sde: false
    hyperparams.policy_kwargs.net_arch: [128, 128]
    hyperparams.n_steps: 2
    hyperparams.learning_starts: 100
    hyperparams.buffer_size: 5000
  - env.normalize: false
    hyperparams.learning_rate: 0.001
    hyperparams.gamma: 0.949
    hyperparams.tau: 0.005
    hyperparams.batch_size: 256
    hyperparams.train_freq: 1
    hyperparams.gradient_steps: 1
    hyperparams.use_sde: false
    hyperparams.policy_kwargs.net_arch: [64, 64]
    hyperparams.n_steps: 3
    hyperparams.learning_starts: 100
    hyperparams.buffer_size: 5000
  - env.normalize: false
    hyperparams.learning_rate: 0.004
    hyperparams.gamma: 0.96
    hyperparams.tau: 0.02373
    hyperparams.batch_size: 64
    hyperparams.train_freq: 4
    hyperparams.gradient_steps: 2
    hyperparams.use_sde: false
    hyperparams.policy_kwargs.net_arch: [256, 256]
    hyperparams.n_steps: 4
    hyperparams.learning_starts: 100
    hyperparams.buffer_size: 1995
