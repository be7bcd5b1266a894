import shutil
from threading import Thread

import numpy as np
import pytest
from huggingface_hub import ModelCard, constants, hf_api
from lerobot.policies.factory import get_policy_class
from lerobot.utils.import_utils import register_third_party_plugins

import robolit
from robolit import RobolitError
from robolit.cli import main
from robolit.policy.run import find_checkpoint
from robolit.registry import HOSTS
from tests.conftest import QUICK
from tests.integration.deploy.local_hub import LocalHub
from tests.toy_data import CAMERAS


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with LocalHub() as server:
        Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", server.url + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(hf_api.api, "endpoint", server.url)
        monkeypatch.setenv("HF_TOKEN", "made-up")
        yield server
        server.shutdown()


@pytest.mark.parametrize("host", HOSTS.ours)
def test_a_run_is_uploaded_only_when_asked_and_acts_the_same_from_the_hub(host, hub, toy, tmp_path):
    run = robolit.train(toy, tmp_path / "run", host=host, **QUICK).run
    assert not hub.requests
    assert robolit.push(run, "me/policy") == f"{hub.url}/me/policy" and hub.private["me/policy"]
    seen = {name: np.full((*size, 3), 90, "uint8") for name, size in CAMERAS.items()}, np.zeros(4), "lift the cube", 0
    assert np.array_equal(robolit.load("me/policy").predict(*seen), robolit.load(run).predict(*seen))
    card = ModelCard(hub.files["me/policy"]["README.md"].decode())
    assert card.data.library_name == "lerobot" and f"`{host}`" in card.text


def test_lerobot_loads_it_and_only_the_policy_leaves_the_machine(hub, toy_run, tmp_path):
    folder = shutil.copytree(find_checkpoint(toy_run).folder, tmp_path / "checkpoint")
    (folder / "notes.txt").write_text("mine")
    assert main(["push", str(folder), "me/policy", "--public"]) == 0 and not hub.private["me/policy"]
    assert not {"notes.txt", "optimizer.safetensors"} & hub.files["me/policy"].keys()
    register_third_party_plugins()
    assert get_policy_class("lit").from_pretrained("me/policy").config.chunk_size == 4


def test_a_public_repository_gets_nothing_by_default(hub, toy_run):
    hub.private["me/open"] = False
    with pytest.raises(RobolitError, match="anyone can see it"):
        robolit.push(toy_run, "me/open")
    with pytest.raises(RobolitError, match="Stage 1"):
        robolit.push(toy_run, "me/policy", checkpoint=2)
    with pytest.raises(RobolitError, match="USER/NAME"):
        robolit.push(toy_run, "policy")
    assert not hub.files
