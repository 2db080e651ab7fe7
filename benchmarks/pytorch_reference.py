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

from mfnas_jax.genotypes.cells import by_node
from mfnas_jax.models.blueprints import IMAGENET_STEM_ABOVE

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
        network.forward = torch.autocast("cuda", torch.bfloat16, cache_enabled=False)(
            network.forward
        )
    if compiled:
        torch.compiler.reset()
        network.compile(mode="reduce-overhead" if DEVICE == "cuda" else None)
    return network


def reference_optimizer(network, recipe) -> torch.optim.Optimizer:
    options = {"weight_decay": recipe.weight_decay, "nesterov": recipe.nesterov}
    options |= {"fused": True} if next(network.parameters()).is_cuda else {}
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


def as_graph(function, *examples):
    """`function` as one CUDA graph, for arguments like `examples`. On a CPU it stays as it is."""
    if DEVICE != "cuda":
        return function
    inputs, side, graph = [x.clone() for x in examples], torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(2):  # cuDNN chooses its kernels, and the optimizer makes its state
            function(*inputs)
    torch.cuda.current_stream().wait_stream(side)
    with torch.cuda.graph(graph):
        output = function(*inputs)

    def replay(*arguments):
        for held, given in zip(inputs, arguments, strict=True):
            held.copy_(given)
        graph.replay()
        return output

    replay.function = function  # the graph only points at the weights that this keeps alive
    return replay


def trial(genotype, skeleton, recipe, train, valid, epochs, saved, mode="eager") -> float:
    """Train, save and validate. `mode` is eager, compiled or graphs.

    Without a skeleton, `genotype` is the network itself.
    """
    network = reference_network(genotype, skeleton) if skeleton else genotype
    network = best_mode(network, mode == "compiled")
    optimizer = reference_optimizer(network, recipe)
    (x, y), (valid_x, valid_y) = (
        [torch.as_tensor(values, device=DEVICE) for values in part] for part in (train, valid)
    )

    def inputs(images):
        return (images.permute(0, 3, 1, 2) - 128.0) / 74

    def step(rows):
        return reference_step(network, optimizer, recipe, inputs(x[rows]), y[rows].long())

    @torch.no_grad()
    def correct(rows):
        return network(inputs(valid_x[rows]))[1].argmax(1) == valid_y[rows]

    def batches(order):
        """All of one size, as a graph needs."""
        filled = np.resize(order, (-(-len(order) // recipe.batch_size), recipe.batch_size))
        return torch.as_tensor(filled, device=DEVICE)

    wrap, in_order = (
        as_graph if mode == "graphs" else lambda f, _: f,
        batches(np.arange(len(valid_y))),
    )
    step = wrap(step, batches(np.arange(len(y)))[0])
    for _ in range(epochs):
        for rows in batches(np.random.permutation(len(y))):
            step(rows)
        if DEVICE == "cpu":
            torch.save([network.state_dict(), optimizer.state_dict()], saved)
    if DEVICE != "cpu":  # where so short a training is saved only at its end, as ours is
        torch.save([network.state_dict(), optimizer.state_dict()], saved)
    network.eval()
    correct = wrap(correct, in_order[0])
    return (
        torch.cat([correct(rows).clone() for rows in in_order])[: len(valid_y)]
        .float()
        .mean()
        .item()
    )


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
