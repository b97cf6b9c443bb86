"""Hyperparameters. The defaults are those of NVIDIA's MLPerf v1.1 run on eight GPUs."""

from dataclasses import dataclass

from nodeproof.workloads.bert.shape import Size

LEARNING_RATES: dict[Size, float] = {"tiny": 1e-2, "base": 1e-3, "large": 3.5e-4}


@dataclass(frozen=True, kw_only=True)
class Recipe:
    learning_rate: float = LEARNING_RATES["large"]
    steps: int = 7100
    warmup_steps: int = 0
    betas: tuple[float, float] = (0.9, 0.999)
    epsilon: float = 1e-6
    weight_decay: float = 0.01
    dropout: float = 0.1

    def rate_at(self, done: int) -> float:
        """The learning rate after `done` steps. As in MLPerf, the decay counts from the start of the warm-up."""
        if done < self.warmup_steps:
            return self.learning_rate * (done + 1) / self.warmup_steps
        return self.learning_rate * max(0.0, 1 - done / self.steps)
