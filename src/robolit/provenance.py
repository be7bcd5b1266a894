"""What a run or a result records of the software that made it."""

from importlib.metadata import version


def library_versions(*more: str) -> dict[str, str]:
    names = ("lerobot", "torch", "transformers", "accelerate", "numpy", *more)
    return {"robolit": version("lerobot_policy_lit")} | {name: version(name) for name in names}
