"""LoRA adapters, through PEFT, on every linear layer of a host's backbone."""

from torch import nn

from robolit.errors import RobolitError
from robolit.hosts import TrainableHost


def add_lora(host: TrainableHost, rank: int) -> list[nn.Parameter]:
    """Returns the backbone's own parameters, which must now stay as they are."""
    from peft import LoraConfig, inject_adapter_in_model

    roles = host.parameter_roles()
    learning = set(roles.backbone) - set(roles.fixed)
    names = [name for name, part in host.named_modules() if isinstance(part, nn.Linear) and part.weight in learning]
    if not names:
        raise RobolitError(f"The backbone of {host.spec.host} has no linear layer to adapt. Drop --lora-rank.")
    inject_adapter_in_model(LoraConfig(r=rank, lora_alpha=rank, target_modules=names), host)
    return list(roles.backbone)
