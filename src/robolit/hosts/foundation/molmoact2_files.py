"""MolmoAct2's configuration at its published and its tiny size, and its processor's files."""

from pathlib import Path
from typing import Any

from lerobot.policies.molmoact2 import processor_molmoact2 as robot_text
from lerobot.policies.molmoact2.molmoact2_hf_model import processing_molmoact2 as image_text
from lerobot.policies.molmoact2.molmoact2_hf_model.configuration_molmoact2 import MolmoAct2Config
from lerobot.policies.molmoact2.molmoact2_hf_model.modeling_molmoact2 import MolmoAct2ForConditionalGeneration
from safetensors.torch import save_file
from torch import nn

from robolit.hosts.foundation import tiny
from robolit.storage import write_json

PROCESSOR = "processor_config.json"
STATE_TOKENS = 256


def _config(text: dict[str, Any], vit: dict[str, Any], adapter: dict[str, Any], expert: dict[str, Any]) -> Any:
    text |= {"qkv_bias": False, "use_qk_norm": True, "qk_norm_type": "qwen3", "rope_theta": 5e6}
    adapter |= {"pooling_attention_mask": True, "text_hidden_size": text["hidden_size"]}
    expert |= {"num_layers": text["num_hidden_layers"], "mlp_ratio": 4.0}
    first = text["vocab_size"]  # The image tokens follow the vocabulary.
    marks = {"image_start_token_id": first, "image_end_token_id": first + 1, "image_patch_id": first + 2}
    return MolmoAct2Config(vit, adapter, text, expert, action_mode="continuous", **marks)


def published_config() -> Any:
    """For planning without a download. Training reads the checkpoint's own."""
    text = {"hidden_size": 2560, "num_hidden_layers": 36, "num_attention_heads": 32, "num_key_value_heads": 8}
    text |= {"intermediate_size": 9728, "vocab_size": 154_624, "max_position_embeddings": 16_384}
    return _config(text, {"image_num_pos": 729}, {"intermediate_size": 9728}, {"hidden_size": 768, "num_heads": 8})


def write_tiny(folder: Path) -> None:
    """Writes a small random checkpoint, with its tokenizer, in upstream's layout."""
    words = [value for name, value in vars(robot_text).items() if name.endswith("_TOKEN") and isinstance(value, str)]
    words += ["<|im_start|>", "<|im_end|>", *(f"<state_{level}>" for level in range(STATE_TOKENS))]
    marks = [image_text.IM_START_TOKEN, image_text.IM_END_TOKEN, image_text.IMAGE_PATCH_TOKEN]
    marks += [mark for mark in image_text.IMAGE_TOKENS if mark not in marks]
    tokenizer = tiny.byte_tokenizer([*words, *marks], bos_token="<|endoftext|>", eos_token="<|im_end|>")
    tokenizer.save_pretrained(folder)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 4, "num_key_value_heads": 2}
    sizes |= {"head_dim": 8}
    text = {"vocab_size": len(tokenizer) - len(marks), "additional_vocab_size": len(marks), "num_hidden_layers": 2}
    vit = {"num_hidden_layers": 2, "image_default_input_size": (32, 32), "image_patch_size": 8, "image_num_pos": 16}
    expert = {"hidden_size": 32, "num_heads": 2, "ffn_multiple_of": 8, "timestep_embed_dim": 16}
    config = _config(sizes | text, sizes | vit, sizes | {"vit_layers": (-1, -2)}, expert)
    config.to_json_file(folder / "config.json")
    model = MolmoAct2ForConditionalGeneration(config)
    for weight in model.model.vision_backbone.parameters():
        if weight.ndim == 2:  # At this width, upstream's initialisation lets almost nothing of an image through.
            nn.init.normal_(weight, std=weight.shape[1] ** -0.5)
    save_file(model.state_dict(), folder / "model.safetensors", {"format": "pt"})
    images = {"size": {"height": 32, "width": 32}, "patch_size": 8, "crop_mode": "resize"}
    write_json(folder / PROCESSOR, {"image_processor": images, "use_single_crop_col_tokens": False})
