# Centres for the recorded configs, beside the Zoo's recipes. What one leaves out is SB3's default.
ppo:
  - {n_envs: 8, normalize: true, n_steps: 64, batch_size: 128, n_epochs: 10, learning_rate: 1.5e-3, gamma: 0.99, log_std_init: -0.5}
  - {n_envs: 8, normalize: true, n_steps: 32, batch_size: 128, n_epochs: 8, learning_rate: 3e-3, gamma: 0.96, gae_lambda: 0.9,
     activation_fn: relu, use_sde: true, sde_sample_freq: 4, log_std_init: -1}
  - {n_envs: 4, normalize: true, n_steps: 256, batch_size: 64, n_epochs: 8, learning_rate: 1e-3, gamma: 0.997, gae_lambda: 0.97,
     ent_coef: 0.005, log_std_init: -1}
a2c:
  - {n_envs: 8, normalize: true, n_steps: 8, learning_rate: 2e-3, gamma: 0.98, gae_lambda: 0.95, log_std_init: -0.5}
  - {n_envs: 8, normalize: true, n_steps: 16, learning_rate: 5e-3, gamma: 0.95, gae_lambda: 0.9, use_rms_prop: false,
     normalize_advantage: true}
  - {n_envs: 4, normalize: true, n_steps: 32, learning_rate: 2e-3, gamma: 0.995, ent_coef: 0.003, log_std_init: -1}
dqn:
  - {normalize: true, learning_rate: 1e-3, batch_size: 64, train_freq: 16, gradient_steps: 8, target_update_interval: 200,
     n_steps: 3, net_arch: [128, 128], exploration_fraction: 0.2, learning_starts: 1000}
  - {learning_rate: 2e-3, batch_size: 128, train_freq: 64, gradient_steps: 16, target_update_interval: 100,
     n_steps: 5, net_arch: [128, 128], exploration_fraction: 0.15, learning_starts: 1000}
  - {normalize: true, learning_rate: 3e-3, gamma: 0.98, batch_size: 128, train_freq: 16, gradient_steps: 4,
     target_update_interval: 500, n_steps: 4, net_arch: [64, 64], exploration_fraction: 0.25, learning_starts: 500}
sac:
  - {learning_rate: 3e-3, gamma: 0.98, tau: 0.02, batch_size: 128, train_freq: 8, gradient_steps: 8, n_steps: 3, net_arch: [64, 64]}
  - {normalize: true, learning_rate: 2e-3, tau: 0.02, batch_size: 128, train_freq: 8, gradient_steps: 8, n_steps: 2,
     net_arch: [128, 128]}
  - {learning_rate: 4e-3, gamma: 0.96, tau: 0.04, batch_size: 64, train_freq: 8, gradient_steps: 4, n_steps: 4, net_arch: [64, 64]}
