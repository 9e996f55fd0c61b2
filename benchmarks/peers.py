"""Training steps in PyTorch, as Garg et al.'s code takes them, for `training.py` to time.

Each samples linear prompts, interleaves them, and takes one step of Adam in float32.
"""

import functools
import importlib.util
import math
from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn

from icljax.learners import InContext
from icljax.models import Attention, DeltaNet, Hyena, Mamba
from icljax.runs import ModelSpec
from icljax.training import MetaMAML

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
Steps = Callable[[int], float]  # Takes that many steps, and gives the last loss.

# JAX multiplies float32 as TF32 on a GPU, so the peer may too.
torch.backends.cuda.matmul.allow_tf32 = True


def _mlp(width: int) -> nn.Module:
    expand, contract = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
    return nn.Sequential(nn.LayerNorm(width), expand, nn.GELU("tanh"), contract)


class _Sine(nn.Module):
    def __init__(self, width: int, frequency: float) -> None:
        super().__init__()
        self.frequency = nn.Parameter(torch.full((width,), frequency))

    def forward(self, x: Tensor) -> Tensor:
        return torch.sin(self.frequency * x)


class _HyenaBlock(nn.Module):
    """Order 2, with an FFT convolution, and then a feed-forward network."""

    def __init__(self, width: int, tokens: int, hyena: Hyena) -> None:
        super().__init__()
        lags, size = torch.arange(tokens)[:, None], hyena.filter_width
        t = lags / (tokens - 1)
        angles = 2 * math.pi * lags / tokens * torch.linspace(1e-4, hyena.bands - 1, hyena.bands)
        rates = math.log(100) * torch.linspace(1 / hyena.slowest, 1 / hyena.fastest, width)
        self.register_buffer("places", torch.cat([t, angles.cos(), -angles.sin()], dim=1))
        self.register_buffer("window", torch.exp(-t * rates))
        sine = _Sine(size, hyena.frequency)
        hidden = [nn.Linear(inputs, size) for inputs in (2 * hyena.bands + 1, size, size)]
        self.filter = nn.Sequential(
            *(part for layer in hidden for part in (layer, sine)), nn.Linear(size, width, False)
        )
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.short = nn.Conv1d(3 * width, 3 * width, hyena.taps, 1, hyena.taps - 1, 1, 3 * width)
        self.skip, self.out = nn.Parameter(torch.randn(width, 1)), nn.Linear(width, width)
        self.mlp = _mlp(width)

    def forward(self, x: Tensor) -> Tensor:
        time = x.shape[1]
        last_gate, gate, value = self.short(self.project(x).mT)[..., :time].chunk(3, dim=1)
        value, h = value * gate, (self.filter(self.places) * self.window).T
        spectrum = torch.fft.rfft(value, 2 * time) * torch.fft.rfft(h, 2 * time)
        mixed = torch.fft.irfft(spectrum)[..., :time] + self.skip * value
        x = x + self.out((mixed * last_gate).mT)
        return x + self.mlp(x)


class _DeltaNetBlock(nn.Module):
    """DeltaNet around transformers' chunked delta rule, and then a feed-forward network."""

    def __init__(self, width: int, heads: int, taps: int, chunk: int) -> None:
        from transformers.models.qwen3_next.modeling_qwen3_next import torch_chunk_gated_delta_rule

        super().__init__()
        self.heads, self.rule = (
            heads,
            functools.partial(torch_chunk_gated_delta_rule, chunk_size=chunk),
        )
        self.norm, self.head_norm = nn.LayerNorm(width), nn.RMSNorm(width // heads)
        self.project, self.beta = nn.Linear(width, 3 * width, False), nn.Linear(width, heads, False)
        self.short = nn.Conv1d(3 * width, 3 * width, taps, 1, taps - 1, 1, 3 * width)
        self.out, self.mlp = nn.Linear(width, width, False), _mlp(width)

    def forward(self, x: Tensor) -> Tensor:
        normed = self.norm(x)
        qkv = nn.functional.silu(self.short(self.project(normed).mT)[..., : x.shape[1]].mT)
        q, k, v = qkv.unflatten(2, (3, self.heads, -1)).unbind(2)
        beta = self.beta(normed).sigmoid()
        mixed, _ = self.rule(q, k, v, torch.zeros_like(beta), beta, use_qk_l2norm_in_kernel=True)
        x = x + self.out(self.head_norm(mixed).flatten(2))
        return x + self.mlp(x)


class _GPT2(nn.Module):
    def __init__(self, model: InContext, attention: str) -> None:
        from transformers import GPT2Config, GPT2Model

        super().__init__()
        config = GPT2Config(
            n_positions=2 * model.task.points,
            n_embd=model.width,
            n_layer=model.layers,
            n_head=model.heads,
            activation_function="gelu_pytorch_tanh",  # The default's function, in one kernel.
            attn_implementation=attention,
            use_cache=False,
            **dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), 0.0),
        )
        self.gpt2 = GPT2Model(config)
        self.gpt2.wte.requires_grad_(False)  # Unused.

    def forward(self, x: Tensor) -> Tensor:
        return self.gpt2(inputs_embeds=x).last_hidden_state


def _backbones(spec: ModelSpec) -> Iterator[tuple[str, nn.Module]]:
    model, (mixer,) = spec.model, spec.model.mixers
    if isinstance(mixer, Hyena):
        tokens = 2 * spec.task.points
        blocks = [_HyenaBlock(model.width, tokens, mixer) for _ in range(model.layers)]
        yield "PyTorch Hyena", nn.Sequential(*blocks, nn.LayerNorm(model.width))
    elif isinstance(mixer, Mamba) and importlib.util.find_spec("mambapy"):
        from mambapy import mamba

        for name, parallel in (("parallel", True), ("sequential", False)):
            layers = mamba.Mamba(mamba.MambaConfig(model.width, model.layers, pscan=parallel))
            yield f"mambapy, {name} scan", nn.Sequential(layers, nn.LayerNorm(model.width))
    elif isinstance(mixer, DeltaNet) and importlib.util.find_spec("transformers"):
        for chunk in (64, 32, 16):  # Its default is 64.
            sizes = (model.width, model.heads, mixer.taps, chunk)
            blocks = [_DeltaNetBlock(*sizes) for _ in range(model.layers)]
            yield (
                f"transformers, chunks of {chunk}",
                nn.Sequential(*blocks, nn.LayerNorm(model.width)),
            )
    elif isinstance(mixer, Attention) and importlib.util.find_spec("transformers"):
        if isinstance(spec.objective, MetaMAML):
            # Neither fused attention nor torch.compile has a second derivative.
            yield "transformers, eager", _GPT2(model, "eager")
            return
        yield "transformers, eager", _GPT2(model, "sdpa")
        yield "transformers, torch.compile", torch.compile(_GPT2(model, "sdpa"))


def _steps(spec: ModelSpec, backbone: nn.Module) -> Steps:
    (dim, points), width, maml = (spec.task.dim, spec.task.points), spec.model.width, spec.objective
    network = nn.Sequential(nn.Linear(dim, width), backbone, nn.Linear(width, 1)).to(DEVICE)
    weights = {name: w for name, w in network.named_parameters() if w.requires_grad}
    adam = torch.optim.Adam(weights.values(), spec.train.learning_rate, fused=True)

    def sample(batch: int) -> tuple[Tensor, Tensor]:
        x = torch.randn(batch, points, dim, device=DEVICE)
        y = x @ torch.randn(batch, dim, 1, device=DEVICE)
        return torch.stack([x, nn.functional.pad(y, (0, dim - 1))], dim=2).flatten(1, 2), y

    def error(tokens: Tensor, y: Tensor, fast: dict[str, Tensor] | None = None) -> Tensor:
        output = torch.func.functional_call(network, fast, tokens) if fast else network(tokens)
        return (output[:, ::2] - y).square().mean()

    def loss() -> Tensor:
        if not isinstance(maml, MetaMAML):
            return error(*sample(spec.train.batch_size))
        support, fast = sample(maml.support_tasks), weights  # MAML's fast weights.
        for _ in range(maml.inner_steps):
            grads = torch.autograd.grad(error(*support, fast), [*fast.values()], create_graph=True)
            fast = {
                k: w - maml.inner_rate * g for (k, w), g in zip(fast.items(), grads, strict=True)
            }
        return error(*sample(maml.query_tasks), fast)

    def steps(count: int) -> float:
        for _ in range(count):
            adam.zero_grad()
            (value := loss()).backward()
            adam.step()
        return value.item()

    return steps


def variants(spec: ModelSpec) -> dict[str, Steps]:
    """Each installed way to train the same model in PyTorch, by name."""
    torch.manual_seed(0)
    found = dict(_backbones(spec))
    if DEVICE == "cuda" and found and not isinstance(spec.model.mixers[0], Attention):
        name, backbone = next(_backbones(spec))
        found[f"{name}, torch.compile"] = torch.compile(backbone)
    return {name: _steps(spec, backbone) for name, backbone in found.items()}
