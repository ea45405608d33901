"""A GPT in PyTorch, written for speed: one projection for q, k and v, fused attention."""

import io
import itertools
import warnings

import onnxruntime
import torch
import torch.nn.functional as F
from torch import nn

from visnet.model.transformer_blocks import collapse_blocks


class Block(nn.Module):
    def __init__(self, stack):
        super().__init__()
        op, approximation = stack.op, "tanh" if stack.activation.name == "gelutanh" else "none"
        self.op, self.norm = op, nn.LayerNorm(op.width, bias=op.bias)
        self.projection, self.output = (nn.Linear(op.width, n * op.width, op.bias) for n in (3, 1))
        self.mlp = nn.Sequential(
            nn.LayerNorm(op.width, bias=op.bias),
            nn.Linear(op.width, 4 * op.width, op.bias),
            nn.GELU(approximation),
            nn.Linear(4 * op.width, op.width, op.bias),
            nn.Dropout(op.dropout),
        )

    def forward(self, x):
        rate = self.op.dropout * self.training
        heads = self.projection(self.norm(x)).unflatten(-1, (3, self.op.heads, -1)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(*heads, dropout_p=rate, is_causal=True)
        x = x + F.dropout(self.output(mixed.transpose(1, 2).flatten(2)), rate)
        return x + self.mlp(x)


class TorchGPT(nn.Module):
    """Has the sizes of `graph`, and weights of its own."""

    def __init__(self, graph):
        super().__init__()
        stack = next(layer for layer in collapse_blocks(graph.layers) if layer.op.is_abbreviation)
        (vocabulary_size, width), op = graph.weight_shapes["embedding"]["weight"], stack.op
        self.embedding = nn.Embedding(vocabulary_size, width)
        self.positions = nn.Parameter(torch.zeros(graph.weight_shapes["positions"]["weight"]))
        blocks = (Block(stack) for _ in range(op.block_count))
        self.body = nn.Sequential(nn.Dropout(op.dropout), *blocks, nn.LayerNorm(width, bias=op.bias))
        self.head = nn.Linear(width, vocabulary_size, bias=False)
        nn.init.normal_(self.embedding.weight, std=0.02)
        if graph.output.ties:
            self.head.weight = self.embedding.weight

    def forward(self, ids):
        return self.head(self.body(self.embedding(ids) + self.positions[: ids.shape[1]]))


def create_gpt_trainer(network, inputs, targets, recipe, compiled=False):
    module, ids, classes = TorchGPT(network.graph), torch.tensor(inputs).long(), torch.tensor(targets).long()
    options = {"betas": recipe.betas, "weight_decay": recipe.weight_decay, "fused": True}
    optimizer = torch.optim.AdamW(module.parameters(), recipe.learning_rate, **options)
    batches = itertools.cycle(torch.randperm(len(ids)).split(recipe.batch))

    def compute_loss(batch, batch_classes):
        return F.cross_entropy(module(batch).flatten(0, 1), batch_classes.flatten())

    loss_function = torch.compile(compute_loss) if compiled else compute_loss

    def train(steps):
        for rows in itertools.islice(batches, steps):
            optimizer.zero_grad()
            loss_function(ids[rows], classes[rows]).backward()
            nn.utils.clip_grad_norm_(module.parameters(), recipe.clip)
            optimizer.step()

    return train


def create_gpt_session(module):
    """`module` in ONNX Runtime, for any number of tokens."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    file, example = io.BytesIO(), (torch.arange(8)[None],)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module, example, file, input_names=["ids"], dynamic_axes={"ids": [1]}, dynamo=False)
    return onnxruntime.InferenceSession(file.getvalue(), options)


def create_gpt2_step(cached_count):
    """A function that runs transformers' GPT-2 small on one token after `cached_count` others."""
    from transformers import GPT2Config, GPT2LMHeadModel

    module = GPT2LMHeadModel(GPT2Config()).eval().requires_grad_(False)
    cache = module(torch.arange(cached_count)[None], use_cache=True).cache

    def run_step():
        module(torch.tensor([[0]]), cache=cache)
        cache.crop(-1)

    return run_step
