# Trains on Gymnasium's own vector form of CartPole, which steps all its envs in a few NumPy calls.
# For a vector env of your own, name its `factory`, and in `n_envs_kwarg` the argument that takes the number of envs.
env:
  id: CartPole-v1
  vec_env: native
algo: ppo
total_timesteps: 50_000
