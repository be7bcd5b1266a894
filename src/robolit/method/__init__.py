"""Latent Interface Training. Imports torch and nothing else, so its parts fit any training loop."""

from robolit.method.goal import GoalEncoder, PoseDecoder, goals_ahead, pose_loss
from robolit.method.host import Guidance, Host, ParameterRoles
from robolit.method.interface import InterfaceConfig, KeyValueProjection, LatentInterface
from robolit.method.losses import POSE_WEIGHT, LossInputs, LossTerm
from robolit.method.policy import Output, Policy
from robolit.method.recipes import RECIPES, Recipe, Source, Stage
from robolit.method.tensors import Batch, Features, Layer, Observation, Tokens

__all__ = [
    "POSE_WEIGHT",
    "RECIPES",
    "Batch",
    "Features",
    "GoalEncoder",
    "Guidance",
    "Host",
    "InterfaceConfig",
    "KeyValueProjection",
    "LatentInterface",
    "Layer",
    "LossInputs",
    "LossTerm",
    "Observation",
    "Output",
    "ParameterRoles",
    "Policy",
    "PoseDecoder",
    "Recipe",
    "Source",
    "Stage",
    "Tokens",
    "goals_ahead",
    "pose_loss",
]
