"""The contract that every host must keep, as checks that any test runner can call.

    @pytest.mark.parametrize("check", robolit.testing.CHECKS)
    def test_contract(check):
        check("my_package.module:MyHost")

Each builds the host at its tiny size and perturbs every weight, since a zero-initialised layer hides any leak.
"""

import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

import torch
from torch import Tensor

from robolit.data.normalization import QuantileNormalizer
from robolit.hosts import TrainableHost, host_class
from robolit.method import RECIPES, Batch, Features, Layer, Observation, Policy, Source, Tokens
from robolit.parts import to_json
from robolit.policy.checkpoint import Checkpoint, save_checkpoint
from robolit.policy.config import PolicyConfig
from robolit.registry import reference

CAMERAS, STATE_SIZE, ACTION_SIZE, HORIZON, FUTURE_FRAMES = ("front", "wrist"), 5, 3, 8, 4
INSTRUCTIONS = ["lift it", "put the small red cube in the bowl", "open the drawer"]
SMALLEST_EFFECT = 1e-5


def tiny_config(host: str | type, recipe: str, show_language: bool = False) -> PolicyConfig:
    """A host at its tiny size under one of the paper's recipes, for a made-up robot with two cameras."""
    size = host_class(host).sizes["tiny"]
    return PolicyConfig(
        host=host if isinstance(host, str) else reference(host),
        size="tiny",
        host_options=to_json(size.options),
        recipe=RECIPES[recipe].showing_language() if show_language else RECIPES[recipe],
        show_language=show_language,
        interface=size.interface,
        horizon=HORIZON,
        execute_steps=HORIZON,
        fps=10.0,
        image_sizes=dict.fromkeys(CAMERAS, (32, 32)),
        state_names=[f"joint{index}" for index in range(STATE_SIZE)],
        state_range=QuantileNormalizer([-1.0] * STATE_SIZE, [1.0] * STATE_SIZE),
        action_range=QuantileNormalizer([-1.0] * ACTION_SIZE, [1.0] * ACTION_SIZE),
        origin={},
        instructions=[],
    )


def tiny_policy(host: str, recipe: str, show_language: bool = False) -> tuple[Policy, TrainableHost]:
    """The policy of `tiny_config` with every weight perturbed, in eval mode, and its host."""
    torch.manual_seed(0)
    policy, built = tiny_config(host, recipe, show_language).build()
    with torch.no_grad():
        for parameter in policy.parameters():
            parameter.add_(torch.randn_like(parameter), alpha=0.05)
    return policy.eval(), built


def random_batch(host: TrainableHost, seed: int = 0) -> Batch:
    """Three samples of random numbers and pixels. The first begins its episode, and the last lies near its end."""
    generator, count = torch.Generator().manual_seed(seed), len(INSTRUCTIONS)

    def pixels(*frames: int) -> dict[str, Tensor]:
        shape = (count, *frames, 3, *host.image_size)
        return {name: torch.randint(256, shape, generator=generator, dtype=torch.uint8) for name in CAMERAS}

    def numbers(*shape: int) -> Tensor:
        return 2 * torch.rand(count, *shape, generator=generator) - 1

    instructions = INSTRUCTIONS[seed % count :] + INSTRUCTIONS[: seed % count]
    batch = Batch(
        Observation(
            numbers(STATE_SIZE), instructions, pixels(), future_images=pixels(len(host.future_steps) or FUTURE_FRAMES)
        ),
        actions=numbers(HORIZON, ACTION_SIZE),
        action_mask=torch.arange(HORIZON) < torch.tensor([[HORIZON], [HORIZON], [3]]),
        goal=numbers(STATE_SIZE),
        goal_valid=torch.tensor([True, True, False]),
    )
    if not (steps := host.history):
        return batch
    seen = replace(batch.observation, past_states=numbers(steps, STATE_SIZE), past_images=pixels(steps))
    begun = torch.tensor([[False], [True], [True]]).expand(count, steps)
    return replace(batch, observation=seen, past_actions=numbers(steps, ACTION_SIZE), past_mask=begun)


def fixed_noise(host: TrainableHost) -> Tensor:
    """Sampling noise for `random_batch`, the same every time."""
    return torch.randn(len(INSTRUCTIONS), *host.noise_shape, generator=torch.Generator().manual_seed(99))


def _require(condition: object, message: str) -> None:
    if not condition:
        raise AssertionError(message)


def _gap(first: Tensor, second: Tensor) -> float:
    return float((first - second).abs().max())


def _action_loss(policy: Policy, host: TrainableHost, batch: Batch) -> float:
    return policy(batch, fixed_noise(host), torch.tensor([0.3, 0.6, 0.9])).parts["action"].item()


def check_the_expert_sees_only_the_latents(name: str) -> None:
    """With the latents held, no part of the observation moves the actions. With them free, each does."""

    def effects(recipe: str, hold_latents: bool) -> dict[str, float]:
        policy, host = tiny_policy(name, recipe)
        seen, other, noise = random_batch(host).observation, random_batch(host, 1).observation, fixed_noise(host)
        if hold_latents and policy.interface:
            latents = policy.condition(seen, None)[2]
            policy.interface.register_forward_hook(lambda *_: latents)
        actions = policy.sample(seen, noise)
        parts = ["images", "state", *["instructions"] * host.reads_language]
        return {
            part: _gap(actions, policy.sample(replace(seen, **{part: getattr(other, part)}), noise))
            for part in parts + ["past_images", "past_states"] * bool(host.history)
        }

    leaks = effects("lit", hold_latents=True)
    _require(not any(leaks.values()), f"With the latents held fixed, the actions still moved: {leaks}")
    for recipe in ("baseline", "lit"):  # The controls.
        moved = effects(recipe, hold_latents=False)
        _require(min(moved.values()) > SMALLEST_EFFECT, f"{recipe} ignores a part of its observation: {moved}")


class _Untouchable(Tensor):
    @classmethod
    def __torch_function__(cls, *_: Any, **__: Any) -> NoReturn:
        raise AssertionError("A pixel was read.")


def check_stage_1_reads_no_pixel_and_leaves_the_backbone(name: str) -> None:
    """A stage without images touches none, and trains the expert alone."""
    for recipe, stage in (("lit", 1), ("staged", 1), ("blind", 2)):
        policy, host = tiny_policy(name, recipe)
        policy.enter(stage, train_backbone=stage == 1)
        batch = random_batch(host)
        traps: dict[str, Tensor] = dict.fromkeys(CAMERAS, torch.zeros(1).as_subclass(_Untouchable))
        batch = replace(
            batch, observation=replace(batch.observation, images=traps, past_images=traps, future_images=traps)
        )
        before = {parameter: parameter.detach().clone() for parameter in policy.parameters()}
        policy.train()(batch).loss.backward()
        torch.optim.AdamW(policy.parameters()).step()
        changed = {parameter for parameter, old in before.items() if not torch.equal(parameter, old)}
        backbone = set(host.parameter_roles().backbone)
        _require(backbone and not changed & backbone, f"{recipe} changed the backbone in Stage {stage}.")
        _require(changed & set(host.parameters()), f"The expert did not learn in {recipe}'s Stage {stage}.")


def check_stage_1_follows_the_goal(name: str) -> None:
    """Another goal gives other actions."""
    policy, host = tiny_policy(name, "lit")
    policy.enter(1)
    batch, noise = random_batch(host), fixed_noise(host)
    actions = [policy.sample(batch.observation, noise, goal) for goal in (batch.goal, -batch.goal)]
    _require(_gap(*actions) > SMALLEST_EFFECT, "The goal tokens do not reach the expert.")


def check_all_that_should_learn_gets_a_gradient(name: str) -> None:
    """In every recipe and stage, the parameters that learn are those that are in use."""
    for recipe, show_language in [*((recipe, False) for recipe in RECIPES), ("lit", True)]:
        policy, host = tiny_policy(name, recipe, show_language)
        for stage in (1, 2) if policy.recipe.stage1 else (2,):
            policy.enter(stage, train_backbone=True)
            learning = {key for key, parameter in policy.named_parameters() if parameter.requires_grad}
            # With everything thawed, the gradients also show what is frozen but should not be.
            policy.requires_grad_(True).zero_grad()
            policy.train()(random_batch(host)).loss.backward()
            roles = host.parameter_roles()
            lone = host.encode(random_batch(host).observation, False).layers[0].semantic.mask.shape[1] == 1
            exempt = {*roles.fixed, *(roles.backbone if stage == 1 else ())}
            for key, parameter in policy.named_parameters():
                gradient, where = parameter.grad, f"In {recipe}'s Stage {stage}, {key}"
                if key in learning:
                    # A key's bias shifts all scores alike, and attention to a lone token has nothing to choose.
                    reads_one = lone and (".read_semantics." in key or policy.stage.expert_sees == (Source.SEMANTIC,))
                    alive = gradient is not None and (gradient.any() or key.endswith("bias") or reads_one)
                    _require(alive, f"{where} should learn, but gets no gradient.")
                elif parameter not in exempt:
                    _require(gradient is None or not gradient.any(), f"{where} is in use, but frozen.")


def check_the_future_never_reaches_the_actions(name: str) -> None:
    """In Stage 2, neither the goal nor later frames change the actions or their loss."""
    for recipe in ("lit", "baseline-pose"):
        policy, host = tiny_policy(name, recipe)
        batch, other = random_batch(host), random_batch(host, 1)
        foreseen = replace(batch.observation, future_images=other.observation.future_images)
        changed = replace(batch, goal=other.goal, observation=foreseen)
        _require(
            _action_loss(policy, host, batch) == _action_loss(policy, host, changed),
            f"In {recipe}'s Stage 2 the action loss depends on the goal or on future frames.",
        )
        alone = policy.sample(replace(batch.observation, future_images={}), fixed_noise(host))
        told = policy.sample(foreseen, fixed_noise(host), goal=other.goal)
        _require(_gap(alone, told) < SMALLEST_EFFECT, f"{recipe}'s actions depend on the future.")


def check_a_sample_does_not_depend_on_its_batch(name: str) -> None:
    """A sample gets the same actions alone as among others."""
    for recipe in ("lit", "baseline", "blind"):
        policy, host = tiny_policy(name, recipe)
        seen, noise = replace(random_batch(host).observation, future_images={}), fixed_noise(host)
        together = policy.sample(seen, noise)
        _require(together.shape == (len(noise), HORIZON, ACTION_SIZE), f"The actions have shape {together.shape}.")
        for row in (slice(index, index + 1) for index in range(len(noise))):
            images = {camera: frames[row] for camera, frames in seen.images.items()}
            one = Observation(seen.state[row], seen.instructions[row], images)
            if seen.past_states is not None:
                past = {camera: frames[row] for camera, frames in seen.past_images.items()}
                one = replace(one, past_states=seen.past_states[row], past_images=past)
            alone = policy.sample(one, noise[row])
            _require(_gap(alone, together[row]) < SMALLEST_EFFECT, f"In {recipe}, a sample depends on its batch.")


def check_padding_and_absent_cameras_are_ignored(name: str) -> None:
    """Masked tokens, an absent camera's pixels and actions past the end change nothing."""

    def scramble(tokens: Tokens) -> Tokens:
        return replace(tokens, values=tokens.values.where(tokens.mask[..., None], 9 * torch.randn_like(tokens.values)))

    def scrambling(encode: Callable[..., Features]) -> Callable[..., Features]:
        def scrambled(*arguments: Any, **options: Any) -> Features:
            features = encode(*arguments, **options)
            return replace(features, layers=[Layer(scramble(x.semantic), scramble(x.visual)) for x in features.layers])

        return scrambled

    for recipe in ("lit", "baseline", "direct-vision"):
        policy, host = tiny_policy(name, recipe)
        batch, other, noise = random_batch(host), random_batch(host, 1), fixed_noise(host)
        present = {"front": torch.tensor([True, True, False]), "wrist": torch.tensor([False, True, False])}
        seen = replace(batch.observation, present=present, future_images={})
        swapped = {
            camera: frames.where(present[camera][:, None, None, None], other.observation.images[camera])
            for camera, frames in seen.images.items()
        }
        actions = policy.sample(seen, noise)
        _require(actions.isfinite().all(), f"With no camera at all, {recipe}'s actions are not finite.")
        past = {
            camera: clips.where(present[camera][:, None, None, None, None], other.observation.past_images[camera])
            for camera, clips in seen.past_images.items()
        }
        moved = _gap(actions, policy.sample(replace(seen, images=swapped, past_images=past), noise))
        _require(moved == 0, f"In {recipe}, an absent camera's pixels moved the actions by {moved}.")

        past_the_end = replace(batch, actions=batch.actions.where(batch.action_mask[..., None], other.actions))
        same_loss = _action_loss(policy, host, batch) == _action_loss(policy, host, past_the_end)
        _require(same_loss, f"In {recipe}, actions past the episode's end change the loss.")

        host.encode = scrambling(host.encode)  # type: ignore[method-assign]
        moved = _gap(actions, policy.sample(seen, noise))
        _require(moved == 0, f"In {recipe}, masked tokens moved the actions by {moved}.")


def check_a_missing_history_is_the_present_repeated(name: str) -> None:
    """A host with a history, given none, acts as at an episode's start."""
    policy, host = tiny_policy(name, "baseline")
    seen, noise = replace(random_batch(host).observation, future_images={}), fixed_noise(host)
    if seen.past_states is not None:
        still = {camera: seen.images[camera][:, None].expand_as(clips) for camera, clips in seen.past_images.items()}
        repeated = replace(seen, past_states=seen.state[:, None].expand_as(seen.past_states), past_images=still)
        actions = (policy.sample(x, noise) for x in (repeated, replace(seen, past_states=None, past_images={})))
        _require(_gap(*actions) < SMALLEST_EFFECT, "Without a history, it does not act as at an episode's start.")


def check_guidance_steers_the_sampler(name: str) -> None:
    """Real-time chunking can draw the chunk to where it wants."""
    policy, host = tiny_policy(name, "lit")
    seen, noise = replace(random_batch(host).observation, future_images={}), fixed_noise(host)
    free = policy.sample(seen, noise)
    passive = policy.sample(seen, noise, guidance=lambda noisy, level, expert: expert(noisy))
    # A host that regresses its chunk takes steps only when it is guided, and those round.
    _require(_gap(free, passive) < SMALLEST_EFFECT, "Guidance that changes nothing changed the actions.")
    steered = policy.sample(seen, noise, guidance=lambda noisy, level, expert: (noisy - 0.5) / level)
    _require(_gap(steered, torch.tensor(0.5)) < 1e-4, "Guidance towards a fixed chunk did not end there.")


def check_a_saved_policy_acts_the_same(name: str) -> None:
    """A checkpoint holds everything on which the actions depend."""
    for recipe in ("lit", "baseline"):
        policy, host = tiny_policy(name, recipe)
        seen, noise = replace(random_batch(host).observation, future_images={}), fixed_noise(host)
        with tempfile.TemporaryDirectory() as folder:
            save_checkpoint(Path(folder) / "saved", tiny_config(name, recipe), {}, host, policy.state_dict(), {})
            loaded, _ = Checkpoint.open(Path(folder) / "saved").restore()
        same = torch.equal(policy.sample(seen, noise), loaded.eval().sample(seen, noise))
        _require(same, f"Saved and loaded, {recipe} acts differently.")


CHECKS: tuple[Callable[[str], None], ...] = tuple(value for key, value in vars().items() if key.startswith("check_"))
