"""The reference networks in PyTorch, from `xautodl`, for the benchmarks and the parity tests.

pip install torch && pip install --no-deps xautodl
"""

import contextlib
import io
from types import SimpleNamespace

import numpy as np
import torch
from xautodl.models import get_cell_based_tiny_net
from xautodl.nas_infer_model.DXYs import CifarNet, ImageNet

from mfnas_jax.models.blueprints import IMAGENET_STEM_ABOVE
from mfnas_jax.spaces.genotypes import by_node

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def reference_network(genotype, skeleton) -> torch.nn.Module:
    assert skeleton.cells % 3 == 2, "xautodl's three stages are of equal length"
    stage, width, classes = skeleton.cells // 3, skeleton.channels, skeleton.classes
    if genotype.space == "nb201":
        config = {"name": "infer.tiny", "C": width, "N": stage, "num_classes": classes}
        return get_cell_based_tiny_net({**config, "arch_str": str(genotype)})
    cells = SimpleNamespace(
        **vars(genotype) | {"normal": by_node(genotype.normal), "reduce": by_node(genotype.reduce)}
    )
    with contextlib.redirect_stdout(io.StringIO()):
        if skeleton.image_shape[0] <= IMAGENET_STEM_ABOVE:
            return CifarNet(width, stage, 3, skeleton.auxiliary, cells, classes)
        network = ImageNet(width, stage, skeleton.auxiliary, cells, classes)
    if skeleton.auxiliary:
        network.auxiliary_head.features[6] = torch.nn.Identity()  # DARTS has no BatchNorm here
    return network


def best_mode(network, compiled: bool = False) -> torch.nn.Module:
    """Channels last; on a GPU also bfloat16 and cuDNN's fastest algorithms."""
    torch.backends.cudnn.benchmark = True
    network = network.to(DEVICE, memory_format=torch.channels_last)
    if DEVICE == "cuda":
        network.forward = torch.autocast("cuda", torch.bfloat16)(network.forward)
    if compiled:
        torch.compiler.reset()
        network.compile(mode="reduce-overhead" if DEVICE == "cuda" else None)
    return network


def reference_optimizer(network, recipe) -> torch.optim.Optimizer:
    options = {"weight_decay": recipe.weight_decay, "nesterov": recipe.nesterov}
    return torch.optim.SGD(network.parameters(), recipe.learning_rate, momentum=0.9, **options)


def reference_step(network, optimizer, recipe, x, labels) -> torch.Tensor:
    criterion = torch.nn.CrossEntropyLoss(label_smoothing=recipe.label_smoothing)
    optimizer.zero_grad()
    logits = network(x)[1]
    main, *auxiliary = logits if isinstance(logits, list) else [logits]
    loss = criterion(main, labels) + recipe.auxiliary * sum(criterion(a, labels) for a in auxiliary)
    loss.backward()
    if recipe.clip:
        torch.nn.utils.clip_grad_norm_(network.parameters(), recipe.clip)
    optimizer.step()
    return loss.detach()


def reference_weights(network, layout, read=lambda tensor: tensor) -> dict[str, np.ndarray]:
    """The network's tensors under this project's names and in its axis order.

    `read` maps each parameter to what is wanted of it, such as its momentum.
    """
    named = sorted(network.state_dict(keep_vars=True).items(), key=lambda item: "auxil" in item[0])
    tensors = [tensor for name, tensor in named if "num_batches" not in name]
    weights = {}
    for (path, weight), tensor in zip(layout.weights.items(), tensors, strict=True):
        values = (read(tensor) if tensor.requires_grad else tensor).detach().cpu().numpy()
        values = values.transpose(2, 3, 1, 0) if values.ndim == 4 else values.T
        weights[path] = values.reshape(weight.shape).copy()
    return weights
