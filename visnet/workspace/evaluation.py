"""The evaluation of the displayed weights, which every visible score shares."""

from visnet.data.splits.holdout import is_held_out
from visnet.training.evaluation import Evaluation, evaluate
from visnet.training.metrics import TEST, UNVERIFIED
from visnet.workspace.observable import Observable
from visnet.workspace.training import TrainingController
from visnet.workspace.workspace import Workspace

JOB, SPLIT_NAME_JOB = "evaluation", "split name"


class EvaluationController:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._trainer = workspace, workspace.get_controller(TrainingController)
        self._requesters: set[object] = set()
        self.evaluation: Observable[Evaluation | None] = Observable(None)
        """Of the displayed weights on all test samples or, during a run, the run's latest evaluation."""
        self._evaluation_inputs: tuple[object, ...] = ()
        self.split_name = workspace.create_observable(TEST)
        """What every label calls the test samples: "unverified" if they may have been trained on."""
        self._split_name_inputs: tuple[object, ...] = ()
        workspace.model.changed.connect(self._refresh_split_name)
        workspace.dataset.changed.connect(self._refresh_split_name)
        workspace.opened.connect(self._refresh_split_name)
        for source in (workspace.model, workspace.dataset, self._trainer.status):
            source.changed.connect(self._refresh_evaluation)

    @property
    def is_evaluating(self) -> bool:
        return self.evaluation.value is None and self._workspace.jobs.is_busy(JOB)

    def set_requested(self, requester: object, *, is_requested: bool) -> None:
        """`evaluation` is kept up to date only while something that displays it requests it."""
        if is_requested:
            self._requesters.add(requester)
            self._refresh_evaluation()
        else:
            self._requesters.discard(requester)

    def _refresh_split_name(self) -> None:
        model, dataset = self._workspace.model.value, self._workspace.dataset.value
        if dataset and len(dataset.test) and (model.state.provenance, dataset) != self._split_name_inputs:
            self._split_name_inputs = model.state.provenance, dataset
            self._workspace.jobs.submit(
                SPLIT_NAME_JOB,
                lambda _: TEST if is_held_out(model, dataset) else UNVERIFIED,
                self.split_name.set,
            )

    def _refresh_evaluation(self) -> None:
        workspace, dataset, jobs = self._workspace, self._workspace.dataset.value, self._workspace.jobs
        # Unlike the displayed model, the document's does not change with the length of the sample.
        model = workspace.model.value if workspace.is_rewound else workspace.document_model
        report, is_training = self._trainer.report.value, self._trainer.active
        inputs = model.network, model.state, model.recipe.loss, dataset, is_training
        if inputs == self._evaluation_inputs:
            return
        self._evaluation_inputs = inputs
        jobs.cancel(JOB)
        latest = report.evaluation if report and report.model is model else None
        is_final = (
            latest and latest.stride == 1 and latest.step == model.state.get_weights_step(model.network)
        )
        self.evaluation.set(latest if is_training or is_final else None)
        if self.evaluation.value or is_training or not (dataset and len(dataset.test)):
            return
        if self._requesters:
            jobs.submit(
                JOB,
                lambda progress: evaluate(model, dataset, progress=progress),
                self.evaluation.set,
                on_error=lambda _: None,  # The training controller and the canvas report the error.
            )
        else:
            self._evaluation_inputs = ()
