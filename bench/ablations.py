"""`lit-robust` without each of its parts in turn. From the repository's root:

PYTHONPATH=. robolit train --data datasets/tabletop --host cnn --recipe bench.ablations:NO_STAGE1 --out RUN
"""

from dataclasses import replace

from robolit.training.robust import LIT_ROBUST

POSE, POINTING = LIT_ROBUST.stage2.losses
VIEWS, FRAME = LIT_ROBUST.transforms


def _variant(name, losses=(POSE, POINTING), **changes):
    return replace(LIT_ROBUST, name=name, stage2=replace(LIT_ROBUST.stage2, losses=losses), **changes)


NO_STAGE1 = _variant("robust-no-stage1", stage1=None)
NO_POSE = _variant("robust-no-pose", losses=(POINTING,))
NO_POINTING = _variant("robust-no-pointing", losses=(POSE,))
NO_DISPLACEMENT = _variant("robust-no-displacement", transforms=(replace(VIEWS, share=0.0), FRAME))
NO_HAND_FRAME = _variant("robust-no-hand-frame", transforms=(VIEWS,))
# The paper's interface has no heatmaps to point with.
ATTENTION = _variant("robust-attention", losses=(POSE,), interface="attention")
