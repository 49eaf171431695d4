"""The fast engine: SB3's own algorithms, with the hot methods replaced for small MLPs on the CPU.

Numba is imported when the first fast model is built, not before.
"""

from tunerl.fast.choice import EngineChoice, choose, load_kernels
from tunerl.fast.model import predictor
from tunerl.fast.vec_env import FastVecEnv

__all__ = ["EngineChoice", "FastVecEnv", "choose", "load_kernels", "predictor"]
