import pytest
import torch

import sweeps
from data_shards.errors import InputError
from lightning_modules.complexity import count_macs
from lightning_modules.networks.routed import haze_density
from tests.lightning_modules.training_steps import built, same_weights, scenes, train_on, veiled


def routed(**options):
    return built(**{"name": "routed", "mild": "aod_net", "dense": "aod_net", "width": 4, **options})


def believing(network, probabilities):
    last = network.classifier.head[-1]
    last.weight.data.zero_()
    last.bias.data = torch.tensor(probabilities).log()
    return network.eval()


def test_density_is_one_minus_the_transmission():
    transmission = torch.tensor([1, 0.8, 0.45, 0.1])
    density = haze_density(veiled(scenes(4), transmission[:, None, None, None]), scenes(4))
    assert torch.allclose(density, 1 - transmission, atol=1e-5)


def test_a_blank_pair_is_not_dense():
    assert haze_density(torch.ones(1, 3, 8, 8), torch.zeros(1, 3, 8, 8)) == 0


def test_a_sure_image_goes_to_one_expert_and_an_unsure_one_gets_a_blend():
    network, hazy = routed(mild="clahe", dense="dcp"), veiled(scenes(1), 0.5)
    mild, dense = network.mild(hazy), network.dense(hazy)
    assert torch.equal(believing(network, [0.9, 0.05, 0.05])(hazy), hazy)
    assert torch.equal(believing(network, [0.05, 0.9, 0.05])(hazy), mild)
    assert torch.equal(believing(network, [0.05, 0.05, 0.9])(hazy), dense)
    blend = 0.1 * hazy + 0.55 * mild + 0.35 * dense
    assert torch.allclose(believing(network, [0.1, 0.55, 0.35])(hazy), blend, atol=1e-6)


def test_an_expert_that_is_not_chosen_does_not_run_but_is_counted():
    network, ran = believing(routed(), [0.01, 0.98, 0.01]), []
    assert count_macs(network) == count_macs(network.classifier) + 2 * count_macs(network.mild)
    network.dense.register_forward_hook(lambda *_: ran.append("dense"))
    network(scenes(1))
    assert not ran


def test_the_classifier_learns_the_three_classes_from_pairs_alone():
    transmission = torch.tensor([0.6, 0.2] * 2)[:, None, None, None]
    steps = [(veiled(scenes(4, seed), transmission), scenes(4, seed)) for seed in range(81)]
    network = train_on(routed(), "classifier", steps[1:], lr=0.01)
    names = ["mild", "dense"] * 2 + ["none"] * 4
    assert network.label(*steps[0]) == [{"true": name, "predicted": name} for name in names]
    assert same_weights(network.mild, routed().mild)


@pytest.mark.parametrize(("route", "own"), [("mild", 0), ("dense", 1)])
def test_an_expert_learns_as_if_only_its_own_class_were_there(route, own):
    clear = scenes(2)
    hazy = veiled(clear, torch.tensor([0.7, 0.2])[:, None, None, None])
    mixed = train_on(routed(), route, [(hazy, clear)] * 2, optimizer="sgd")
    alone = train_on(routed(), route, [(hazy[[own]], clear[[own]])] * 2, optimizer="sgd")
    on_all = train_on(routed(specialise=False), route, [(hazy, clear)] * 2, optimizer="sgd")
    assert all(map(torch.allclose, mixed.parameters(), alone.parameters()))
    assert not same_weights(mixed, routed())
    assert not same_weights(mixed, on_all)


def test_an_expert_that_met_none_of_its_haze_says_so(caplog):
    network = train_on(routed(), "dense", [(veiled(scenes(2), 0.8), scenes(2))])
    assert same_weights(network, routed())
    assert "No crop had dense haze" in caplog.text


def test_a_chained_expert_trains_on_what_its_enhancer_makes():
    steps, chain = [(veiled(scenes(2), 0.7), scenes(2))] * 2, {"name": "aod_net", "before": "dcp"}
    network, alone = routed(mild=chain), built(**chain)
    alone.load_state_dict(network.mild.state_dict())
    assert same_weights(train_on(network, "mild", steps).mild, train_on(alone, "network", steps))


def test_experts_of_every_kind_train_from_one_file(sweep_file):
    experts = {"mild": {"name": "ktdn", "encoder": "tiny"}, "dense": {"name": "cyclegan", "width": 4}}
    model = {"name": "routed", "specialise": False, **experts}
    assert list(built(**model).parts()) == ["classifier", "mild_teacher", "mild_student", "dense"]
    path = sweep_file(model=model, crop=32, steps=2, batch=2, loss={"l1": 1, "feature_transfer": 1})
    (row,) = sweeps.train(path).rows
    assert (row.status, row.steps) == ("finished", 8)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mild": "ffa"}, r"model\.mild\.name: unknown model"),
        ({"mild": 3}, r"model\.mild: this must name a model"),
        ({"dense": "routed"}, r"model\.dense: an expert cannot be `routed`"),
        ({"dense": {"name": "antn", "grid": "9x9"}}, r"model\.dense\.grid: for the dense expert"),
    ],
)
def test_a_bad_expert_is_named(sweep_file, options, message):
    with pytest.raises(InputError, match=message):
        sweeps.train(sweep_file(model={"name": "routed", "mild": "dcp", "dense": "dcp", **options}))


def test_an_enhancer_before_the_classifier_is_refused():
    with pytest.raises(InputError, match="Put `before` in an expert"):
        train_on(routed(before="clahe"), "classifier", [(scenes(1), scenes(1))])


def test_the_classifier_reaches_the_studys_accuracy_on_real_held_out_scenes(real_data, tmp_path):
    folders = {"sots": "SOTS/outdoor", "nh_haze": "NH-HAZE", "dense_haze": "Dense_Haze_NTIRE19"}
    sources = {name: real_data / folder for name, folder in folders.items()}
    path = sweeps.init("routed", tmp_path / "routed.yaml", quick=True, sources=sources)
    run = sweeps.train(path, tmp_path / "run", ["stages.1.steps=1", "stages.2.steps=1"]).folder
    held_out = [sweeps.evaluate(run, run, split=split).accuracy for split in ("val", "test")]
    assert sum(held_out) / 2 >= 0.93
