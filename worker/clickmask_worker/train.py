"""The process of one training run: read the project, train, judge, store, report."""

import logging
import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from redis import RedisError

from clickmask.errors import ClickmaskError
from clickmask.evaluation import report
from clickmask.evaluation.examples import Example
from clickmask.geometry import Window
from clickmask.labelstudio.downloads import Download
from clickmask.labelstudio.messages import project_number
from clickmask.logs import start_logging
from clickmask.models.checkpoint import Checkpoint, open_checkpoint
from clickmask.models.decoder import MaskDecoder
from clickmask.models.device import find_hardware
from clickmask.models.encoders import ImageEncoder
from clickmask.models.runtime import tune_process
from clickmask.prelabeling.marks import MarkedImage
from clickmask.prelabeling.run import learn_prelabeler
from clickmask.segmentation.segmenter import Segmenter
from clickmask.settings import MEGABYTE, Settings, load_settings
from clickmask.store.connection import connect
from clickmask.store.embeddings import EmbeddingStore
from clickmask.store.files import Stored, locked, read_record, write_file, write_record
from clickmask.store.runs import Run, Runs
from clickmask.store.versions import Version, Versions, project_folder, version_name
from clickmask.training.holdout import Ledger
from clickmask.training.options import Kind
from clickmask.training.outcome import Outcome
from clickmask.training.power import check_power
from clickmask.training.run import fine_tune
from clickmask_worker.prelabelers import load_prelabeler
from clickmask_worker.project_images import read_images

log = logging.getLogger("clickmask_worker.train")

_SKIPS_LISTED = 200


class StoredLedger(Stored, Ledger):
    pass


class Training:
    def __init__(self, settings: Settings, record: Path, run: Run) -> None:
        redis = connect(settings)
        self._settings, self._record, self._run = settings, record, run
        self._folder = project_folder(settings.weights_dir, run.project)
        self._versions = Versions(settings.weights_dir, run.project, run.options.kind)
        self._report_file = Runs(redis, settings.weights_dir, run.project).report_file(run.id)
        self._embeddings = EmbeddingStore(redis, settings.redis_cache_mb * MEGABYTE)
        self._skipped: list[list[str]] = []
        self._told_at = 0.0

    def run(self) -> None:
        try:
            # Redis may have been flushed under another run of this project.
            with locked(self._folder / "training.lock"):
                page = self._train()
        except ClickmaskError as error:
            skips = f" {len(self._skipped)} were skipped, the first: {self._skipped[0][1]}" if self._skipped else ""
            self._run.state, self._run.message = "failed", f"{error}{skips}"
            page = report.Page([f"Failed. {error}"])
        title = f"Training run {self._run.id} of project {project_number(self._run.project)}"
        try:
            write_file(
                self._report_file, replace(page, tables=[*page.tables, *self._skip_table()]).render(title).encode()
            )
            self._run.has_report = True
        except ClickmaskError as error:
            log.warning("%s", error)
        write_record(self._record, self._run)

    def _train(self) -> report.Page:
        ledger_file, kind = self._versions.folder / "holdout.json", self._versions.kind
        ledger = read_record(ledger_file, StoredLedger) or StoredLedger()
        training, held_out = read_images(self._settings, self._run, ledger, self._record.parent, self._skip, self._tell)
        write_record(ledger_file, ledger)

        self._tell("Loading the model", 0)
        checkpoint = open_checkpoint(self._settings.model, self._settings.weights_dir)
        to_beat, rival = self._versions.state().in_service, self._versions.served(checkpoint.digest)
        outcome = self._learn(checkpoint, rival, training, held_out, ledger)
        if outcome.is_better:
            self._store(outcome, checkpoint, training, held_out, to_beat)
        else:
            ledger.lost_on.append([image.record.digest for image in held_out])
            write_record(ledger_file, ledger)
            self._run.state, self._run.message = "rejected", f"Not promoted. {outcome.reason}"
        before = f"Before is {version_name(checkpoint.name, rival, kind)}."
        return replace(outcome.page, lines=[self._run.message, *outcome.page.lines, before])

    def _learn(
        self,
        checkpoint: Checkpoint,
        rival: Version | None,
        training: list[Download],
        held_out: list[Download],
        ledger: Ledger,
    ) -> Outcome:
        def stored(image: Download) -> Callable[[Window], bytes | None]:
            def find(crop: Window) -> bytes | None:
                with suppress(RedisError):
                    return self._embeddings.get(image.record.embedding_key(checkpoint.fingerprint, crop))
                return None

            return find

        digests = [image.record.digest for image in held_out]
        risk, check = ledger.allowed_risk(digests), partial(check_power, ledger, digests, len(training) + len(held_out))
        hardware = find_hardware(self._settings.device)
        encoder, decoder = ImageEncoder(checkpoint, hardware), MaskDecoder.load(checkpoint, hardware)
        options = self._run.options.model_copy(
            update={"steps": self._run.options.steps or self._settings.training_steps}
        )
        if options.kind is Kind.PRELABELS:
            learned, judged = (
                [MarkedImage(f"Task {it.task}", it.load_marks, stored(it)) for it in side]
                for side in (training, held_out)
            )
            prelabeler = load_prelabeler(self._versions, rival, decoder)
            return learn_prelabeler(encoder, decoder, prelabeler, learned, judged, options, risk, check, self._tell)
        check()
        base = Segmenter(decoder)
        in_service = base.tuned(self._versions.weights(rival), rival.labels, rival.base_draws_boxes) if rival else base
        examples, tests = (
            [Example(f"Task {it.task}", len(it.areas), it.load, stored(it)) for it in side]
            for side in (training, held_out)
        )
        return fine_tune(checkpoint, encoder, base, in_service, examples, tests, options, risk, self._tell)

    def _store(
        self,
        outcome: Outcome,
        checkpoint: Checkpoint,
        training: list[Download],
        held_out: list[Download],
        rival: int,
    ) -> None:
        version = Version(
            run=self._run.id,
            base_model=checkpoint.name,
            base_digest=checkpoint.digest,
            labels=list(outcome.labels),
            options=outcome.options,
            trained_on=sorted(image.task for image in training),
            held_out=sorted(image.task for image in held_out),
            figures={"compared_with": rival, **outcome.figures},
            base_draws_boxes=outcome.base_draws_boxes,
            habits=outcome.habits,
        )
        state = self._versions.add(version, outcome.weights, rival)
        self._run.record_version(state.last_number, state, outcome.reason)

    def _skip(self, task: int, cause: str) -> None:
        self._skipped.append([str(task), cause])

    def _skip_table(self) -> list[report.Table]:
        title = f"Skipped: {len(self._skipped)}"
        return [report.Table(title, ["Task", "Cause"], self._skipped[:_SKIPS_LISTED])] if self._skipped else []

    def _tell(self, stage: str, progress: float) -> None:
        if stage != self._run.stage or time.monotonic() > self._told_at + 0.5:
            if stage != self._run.stage:
                log.info("Run %s: %s", self._run.id, stage)
            self._run.stage, self._run.progress, self._told_at = stage, progress, time.monotonic()
            write_record(self._record, self._run)


def main() -> None:
    start_logging()
    tune_process()
    torch.backends.cuda.matmul.allow_tf32 = True
    torch.optim.AdamW([torch.zeros(1)])  # The first optimizer imports for seconds.
    record, parent = Path(sys.argv[1]), os.getppid()
    while not (run := read_record(record, Run)):
        if os.getppid() != parent:
            return
        time.sleep(0.1)
    Training(load_settings(), record, run).run()


if __name__ == "__main__":
    main()
