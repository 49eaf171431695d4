# An env and a time: tunerl chooses the algorithms and the length of a trial, and says why.
env: CartPole-v1
search: {time_budget: 3m}
