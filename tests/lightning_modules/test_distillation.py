import pytest
import torch
import torch.nn.functional as F

import sweeps
from data_shards.errors import InputError
from lightning_modules.weights.checkpoints import load_dehazer
from sweeps.common.paths import LOG_NAME
from sweeps.record.entries import ENTRY, Started
from sweeps.record.record import read_record
from tests.lightning_modules.training_steps import built, same_weights, scenes, train_on, veiled

TINY = {"name": "ktdn", "encoder": "tiny"}


def test_the_teacher_learns_from_clear_images_alone_and_leaves_the_student_be():
    clear = scenes(2)
    thin, thick = (train_on(built(**TINY), "teacher", [(veiled(clear, t), clear)] * 2) for t in (0.8, 0.2))
    assert same_weights(thin, thick)
    assert not same_weights(thin.teacher, built(**TINY).teacher)
    assert same_weights(thin.student, built(**TINY).student)


def test_feature_transfer_draws_the_student_to_a_teacher_that_stays_frozen():
    hazy, clear = veiled(scenes(2), 0.5), scenes(2)

    def distance(loss):
        network = train_on(built(**TINY), "student", [(hazy, clear)] * 15, loss, lr=0.003)
        assert same_weights(network.teacher, built(**TINY).teacher)
        with torch.no_grad():
            return F.l1_loss(
                network.student.train().predict(hazy).features, network.teacher.predict(clear).features
            )

    assert distance({"l1": 1, "feature_transfer": 1}) < distance({"l1": 1}) / 2


def test_a_teacher_that_several_rows_share_is_trained_once(sweep_file, inline):
    stages = [{"part": "teacher"}, {"part": "student"}]
    space = "space: {stages.1.loss.feature_transfer: [0, 0.01, 1]}"
    board = sweeps.run(sweep_file(space, model=TINY, crop=32, batch=2, steps=2, stages=stages))
    log = (read_record(board.folder).folder / LOG_NAME).read_text().splitlines()
    assert sum(isinstance(ENTRY.validate_json(line), Started) for line in log) == 1 + 3
    first, *others = (load_dehazer(row.checkpoint) for row in board.rows)
    assert [same_weights(first.teacher, other.teacher) for other in others] == [True, True]
    assert [same_weights(first.student, other.student) for other in others] == [False, False]


@pytest.mark.parametrize(
    ("trial", "message"),
    [({"model": TINY, "stages": [{"part": "student"}]}, "teacher is untrained"), ({}, "only a student")],
)
def test_feature_transfer_without_a_trained_teacher_is_refused(sweep_file, trial, message):
    with pytest.raises(InputError, match=message):
        sweeps.train(sweep_file(crop=32, loss={"l1": 1, "feature_transfer": 1}, **trial))
