import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from wiltwatch_models.core.architecture import PRESETS
from wiltwatch_models.networks.teacher import Teacher
from wiltwatch_models.networks.two_stage import TwoStageNetwork
from wiltwatch_models.training.base_trainer import TrainingBudget
from wiltwatch_models.training.batch import collate_samples
from wiltwatch_models.training.compact_trainer import CompactTrainer, TeacherTrainer
from wiltwatch_models.training.distillation import compute_verification_targets
from wiltwatch_models.training.proposals import Candidates, Proposals
from wiltwatch_models.training.sample import VOID, TrainingSample

COMPACT = PRESETS["compact"]


class OperatorRecorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.names.add(operator.overloadpacket.__name__)
        return operator(*args, **(kwargs or {}))


@pytest.fixture(scope="module")
def teacher():
    torch.manual_seed(0)
    return Teacher(COMPACT.detector, pretrained=False)


@pytest.fixture
def unlabelled_batch():
    pixels = np.random.default_rng(0).integers(256, size=(2, 128, 128, 3), dtype=np.uint8)
    samples = [TrainingSample(image, np.full((128, 128), VOID, np.uint16)) for image in pixels]
    return collate_samples(samples, COMPACT)


def test_only_teacher_trains_on_unlabelled_ground(teacher, unlabelled_batch):
    def compute_gradient_norm(teacher):
        networks = TwoStageNetwork(COMPACT)
        trainer = CompactTrainer(networks, COMPACT, 1e-3, TrainingBudget(9), teacher=teacher)
        trainer.compute_loss(unlabelled_batch).backward()
        return networks.detector.classes.weight.grad.norm()

    assert compute_gradient_norm(None) == 0 < compute_gradient_norm(teacher)


def test_losses_use_no_operator_that_cuda_graph_cannot_capture(teacher, unlabelled_batch):
    trainers = [
        TeacherTrainer(teacher, COMPACT, TrainingBudget(9)),
        CompactTrainer(TwoStageNetwork(COMPACT), COMPACT, 1e-3, TrainingBudget(9), teacher=teacher),
    ]
    with OperatorRecorder() as recorder:
        for trainer in trainers:
            trainer.compute_loss(unlabelled_batch)
    assert "grid_sampler_2d" in recorder.names
    assert not recorder.names & {"_local_scalar_dense", "nonzero", "masked_select", "lift_fresh"}


def test_compute_verification_targets_follows_teacher_probability_and_overlap():
    boxes = torch.tensor([[0.0, 0, 10, 10], [0, 0, 10, 4.5], [50, 50, 60, 60]])
    proposals = Proposals(torch.zeros(3, dtype=torch.long), boxes, None, None, None)
    candidates = Candidates(boxes[None, :1], torch.tensor([[0.7]]), torch.tensor([[0.8]]).logit())
    assert compute_verification_targets(proposals, candidates).tolist() == pytest.approx([0.8, 0.4, 0])
