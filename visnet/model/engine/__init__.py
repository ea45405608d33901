"""The execution engine. Prediction, recording and training are plans over the same kernels."""

from visnet.kernels.executor import reserve_core
from visnet.model.engine.loss import infer_loss, split_targets
from visnet.model.engine.optimizer import apply_gradients
from visnet.model.engine.prediction import predict
from visnet.model.engine.recorder import MAX_EAGER_GRADIENT_PARAMETERS, record
from visnet.model.engine.trainer import StepMetrics, Trainer

__all__ = [
    "MAX_EAGER_GRADIENT_PARAMETERS",
    "StepMetrics",
    "Trainer",
    "apply_gradients",
    "infer_loss",
    "predict",
    "record",
    "reserve_core",
    "split_targets",
]
