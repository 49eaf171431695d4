"""Searchers, schedulers, stoppers and callbacks as Tune's users write them. `heard` is what they were told."""

import random

from ray import tune
from ray.tune.schedulers import FIFOScheduler

heard = []


class Climber(tune.search.Searcher):
    """Suggests a little more than the best so far."""

    def __init__(self, suggestions=100):
        super().__init__()
        self.left, self.asked, self.best = suggestions, {}, (0, 0.0)

    def suggest(self, trial_id):
        if not self.left:
            return self.FINISHED
        self.left -= 1
        self.asked[trial_id] = round(self.best[1] + 0.1, 6)
        return {"x": self.asked[trial_id]}

    def on_trial_complete(self, trial_id, result=None, error=False):
        heard.append((trial_id, result and result["config"], error))
        if result:
            self.best = max(self.best, (result["mean_reward"], self.asked[trial_id]))


class Erratic(Climber):
    """Never repeats itself."""

    def suggest(self, trial_id):
        self.asked[trial_id] = random.SystemRandom().random()
        return {"x": self.asked[trial_id]}


class Stray(Climber):
    def suggest(self, trial_id):
        return {"y": 1}


class Record(FIFOScheduler):
    """Stops a trial that falls behind the best that it has seen at the same evaluation."""

    def __init__(self, grace=3):
        super().__init__()
        self.grace, self.records = grace, {}

    def on_trial_result(self, tune_controller, trial, result):
        index, reward = result["evaluation"], result["mean_reward"]
        heard.append((trial.trial_id, trial.config, index, reward))
        self.records[index] = max(self.records.get(index, reward), reward)
        return self.STOP if index >= self.grace and reward < self.records[index] else self.CONTINUE


class Napper(FIFOScheduler):
    def on_trial_result(self, tune_controller, trial, result):
        return self.PAUSE


class Enough(tune.Stopper):
    """Ends the search once any trial has scored `reward`."""

    def __init__(self, reward):
        self.reward, self.reached = reward, False

    def __call__(self, trial_id, result):
        self.reached |= result["mean_reward"] >= self.reward
        return False

    def stop_all(self):
        return self.reached


class Witness(tune.Callback):
    def on_trial_result(self, iteration, trials, trial, result, **info):
        heard.append((trial.trial_id, result["evaluation"]))

    def on_trial_complete(self, iteration, trials, trial, **info):
        heard.append((trial.trial_id, trial.status))

    def on_trial_error(self, iteration, trials, trial, **info):
        heard.append((trial.trial_id, trial.status))


class Clumsy(tune.Callback):
    def on_trial_result(self, iteration, trials, trial, result, **info):
        raise ConnectionError("the server has gone")


class Impatient(FIFOScheduler):
    """Stops a trial whose result is no better than its last."""

    def on_trial_result(self, tune_controller, trial, result):
        is_better = result["mean_reward"] > trial.last_result.get("mean_reward", 0)
        return self.CONTINUE if is_better else self.STOP


class Orphan(Climber):
    def __init__(self):
        pass
