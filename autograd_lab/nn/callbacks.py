"""What `fit` calls as it goes. A plain function in `callbacks` is called as `fn(epoch, logs)`."""

import csv
import inspect
import math
import os
from collections.abc import Callable

from autograd_lab.base.arguments import number, one_of, whole_number
from autograd_lab.base.config import register
from autograd_lab.base.location import located
from autograd_lab.nn.callback import Callback, Logs, Step
from autograd_lab.nn.history import History

__all__ = [
    "CSVLogger",
    "Callback",
    "EarlyStopping",
    "History",
    "LambdaCallback",
    "LearningRateScheduler",
    "ModelCheckpoint",
    "ReduceLROnPlateau",
    "Step",
    "TerminateOnNaN",
]

_HIGHER_IS_BETTER = "acc", "auc", "precision", "recall", "f1", "score"


class _Monitoring(Callback):
    """Follows one figure of the logs. `best` is its best value so far."""

    def __init__(self, monitor: str, mode: str, min_delta: float, verbose: int) -> None:
        self.monitor, self.verbose = monitor, verbose
        self.min_delta = abs(number("min_delta", min_delta))
        if one_of("mode", mode, "auto", "min", "max") == "auto":
            is_score = any(word in monitor for word in _HIGHER_IS_BETTER)
            mode = "max" if is_score and not monitor.endswith("loss") else "min"
        self.mode = mode
        self._forget()

    def _forget(self) -> None:
        self.best, self.wait = (math.inf if self.mode == "min" else -math.inf), 0

    def _improved(self, logs: Logs) -> bool | None:
        """None for an epoch that was not validated."""
        if self.monitor not in logs:
            is_validation = self.monitor.startswith("val_")
            if is_validation and self.params["validates"] and self.monitor[4:] in logs:
                return None
            hint = " Give `fit` validation data." if is_validation else ""
            raise located(
                ValueError,
                f"{type(self).__name__} watches {self.monitor!r}, but the logs have only "
                f"{', '.join(logs)}.{hint}",
            )
        value = logs[self.monitor]
        improved = self._beats(value, self.best)
        self.best, self.wait = (value, 0) if improved else (self.best, self.wait + 1)
        return improved

    def _beats(self, value: float, other: float) -> bool:
        return (other - value if self.mode == "min" else value - other) > self.min_delta

    def _say(self, epoch: int, message: str) -> None:
        if self.verbose and self.model.distribute_strategy.is_chief:
            print(f"Epoch {epoch + 1}: {message}")


class EarlyStopping(_Monitoring):
    """Stops once `monitor` has not improved by more than `min_delta` for `patience` epochs.

    With a `baseline`, an improvement that does not beat it wins no more patience.
    """

    def __init__(
        self,
        monitor: str = "val_loss",
        min_delta: float = 0,
        patience: int = 0,
        verbose: int = 0,
        mode: str = "auto",
        baseline: float | None = None,
        *,
        restore_best_weights: bool = False,
        start_from_epoch: int = 0,
    ) -> None:
        super().__init__(monitor, mode, min_delta, verbose)
        self.patience = whole_number("patience", patience)
        self.baseline = None if baseline is None else number("baseline", baseline)
        self.restore_best_weights = restore_best_weights
        self.start_from_epoch = whole_number("start_from_epoch", start_from_epoch)
        self.on_train_begin({})

    def on_train_begin(self, logs: Logs) -> None:
        self._forget()
        self.best_epoch = self.stopped_epoch = 0
        self.best_weights = None

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        waited = self.wait
        improved = self._improved(logs) if epoch >= self.start_from_epoch else None
        if improved:
            if self.baseline is not None and not self._beats(self.best, self.baseline):
                self.wait = waited + 1
            self.best_epoch = epoch
            self.best_weights = self.model.get_weights() if self.restore_best_weights else None
        elif improved is not None and self.wait >= self.patience:
            self.stopped_epoch, self.model.stop_training = epoch, True
            self._say(epoch, f"stopping, because {self.monitor} no longer improves.")

    def on_train_end(self, logs: Logs) -> None:
        if self.best_weights is not None:
            self.model.set_weights(self.best_weights)


class ReduceLROnPlateau(_Monitoring):
    """Multiplies the learning rate by `factor` when `monitor` stalls for `patience` epochs."""

    def __init__(
        self,
        monitor: str = "val_loss",
        factor: float = 0.1,
        patience: int = 10,
        verbose: int = 0,
        mode: str = "auto",
        min_delta: float = 1e-4,
        cooldown: int = 0,
        min_lr: float = 0.0,
    ) -> None:
        super().__init__(monitor, mode, min_delta, verbose)
        self.factor, self.min_lr = number("factor", factor, 0, 1), number("min_lr", min_lr, 0)
        self.patience = whole_number("patience", patience)
        self.cooldown = whole_number("cooldown", cooldown)

    def on_train_begin(self, logs: Logs) -> None:
        self._forget()
        self._resting = 0

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        rate = logs["learning_rate"] = _plain_rate(self)
        improved = self._improved(logs)
        self._resting = max(self._resting - 1, 0)
        if self._resting:
            self.wait = 0
        elif improved is False and self.wait >= self.patience and rate > self.min_lr:
            self.model.optimizer.learning_rate = rate = max(rate * self.factor, self.min_lr)
            self._resting, self.wait = self.cooldown, 0
            self._say(epoch, f"the learning rate is now {rate:.4g}.")


class ModelCheckpoint(_Monitoring):
    """Saves the model after each epoch, or with `save_best_only` when `monitor` improves.

    `filepath` may hold fields such as "{epoch:02d}" and "{val_loss:.3f}". Epochs count from 1.
    `initial_value_threshold` is the value to improve on at first, such as an earlier run's best.
    """

    def __init__(
        self,
        filepath: str | os.PathLike[str],
        monitor: str = "val_loss",
        verbose: int = 0,
        save_best_only: bool = False,
        *,
        mode: str = "auto",
        initial_value_threshold: float | None = None,
        save_weights_only: bool = False,
    ) -> None:
        super().__init__(monitor, mode, 0, verbose)
        if initial_value_threshold is not None:
            self.best = number("initial_value_threshold", initial_value_threshold)
        self.filepath, self.save_best_only = os.fspath(filepath), save_best_only
        self.save_weights_only = save_weights_only

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        if self.save_best_only and not self._improved(logs):
            return
        try:
            path = self.filepath.format(**logs | {"epoch": epoch + 1})
        except KeyError as error:
            message = f"`filepath` asks for {error}, but the logs have only {', '.join(logs)}."
            raise located(ValueError, message) from None
        os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
        save = self.model.save_weights if self.save_weights_only else self.model.save
        save(path)
        self._say(epoch, f"saved {path}")


class LearningRateScheduler(Callback):
    """Sets each epoch's learning rate to `schedule(epoch, rate)`, or to `schedule(epoch)`."""

    def __init__(self, schedule: Callable[..., float], verbose: int = 0) -> None:
        self.schedule, self.verbose = schedule, verbose

    def on_epoch_begin(self, epoch: int, logs: Logs) -> None:
        arguments = (epoch, _plain_rate(self))[: len(inspect.signature(self.schedule).parameters)]
        self.model.optimizer.learning_rate = rate = float(self.schedule(*arguments))
        if self.verbose and self.model.distribute_strategy.is_chief:
            print(f"Epoch {epoch + 1}: the learning rate is now {rate:.4g}.")

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        logs["learning_rate"] = _plain_rate(self)


def _plain_rate(callback: Callback) -> float:
    rate = callback.model.optimizer.learning_rate
    if not hasattr(rate, "assign"):
        raise located(
            ValueError,
            f"{type(callback).__name__} sets the learning rate, but the optimizer already follows "
            "a schedule. Give the optimizer a number.",
        )
    return float(rate)


class TerminateOnNaN(Callback):
    """Stops at the first step whose loss is NaN or inf."""

    def on_train_batch_end(self, batch: int, logs: Logs) -> None:
        if not math.isfinite(logs.get("loss", 0)):
            self.model.stop_training = True
            if self.model.distribute_strategy.is_chief:
                print(f"Stopping at batch {batch}, because the loss is {logs['loss']}.")


class CSVLogger(Callback):
    """Writes each epoch's figures as a row of a CSV file."""

    def __init__(
        self, filename: str | os.PathLike[str], separator: str = ",", append: bool = False
    ) -> None:
        self.filename, self.separator, self.append = filename, separator, append

    def on_train_begin(self, logs: Logs) -> None:
        self._columns: list[str] = []

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        if not self.model.distribute_strategy.is_chief:
            return
        mode = "a" if self._columns or self.append else "w"
        if not self._columns:
            later = [f"val_{name}" for name in logs if self.params["validates"]]
            validated = any(name.startswith("val_") for name in logs)
            self._columns = ["epoch", *sorted([*logs, *([] if validated else later)])]
        with open(self.filename, mode, newline="", encoding="utf-8") as file:
            rows = csv.DictWriter(
                file, self._columns, extrasaction="ignore", delimiter=self.separator
            )
            if not file.tell():
                rows.writeheader()
            rows.writerow(logs | {"epoch": epoch})


class LambdaCallback(Callback):
    """A callback from functions: `LambdaCallback(on_epoch_end=lambda epoch, logs: ...)`."""

    def __init__(self, **hooks: Callable[..., object] | None) -> None:
        known = [name for name in vars(Callback) if name.startswith("on_")]
        for name, hook in hooks.items():
            one_of("The name of a hook", name, *known, "on_batch_begin", "on_batch_end")
            if hook is not None:
                setattr(self, name, hook)


register("callbacks", EarlyStopping, ReduceLROnPlateau, TerminateOnNaN)
