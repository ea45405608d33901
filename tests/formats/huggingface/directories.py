"""Tiny, randomly initialized models, saved by their own frameworks."""

import json

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 24}
TEXT_SIZES = {**SIZES, "vocab_size": 64, "max_position_embeddings": 32}
DEFAULTS = {
    "GPT2": {"n_embd": 16, "n_layer": 2, "n_head": 4, "vocab_size": 64, "n_positions": 32},
    "Llama": TEXT_SIZES,
    "Mistral": {**TEXT_SIZES, "num_key_value_heads": 2},
    "Qwen2": {**TEXT_SIZES, "num_key_value_heads": 2},
    "Bert": TEXT_SIZES,
    "DistilBert": {"dim": 16, "n_layers": 2, "n_heads": 4, "hidden_dim": 24, "vocab_size": 64},
    "ViT": {**SIZES, "image_size": 16, "patch_size": 8},
    "ResNet": {"embedding_size": 8, "hidden_sizes": [16, 32], "depths": [2, 1]},
}
CORPUS = "the capital of france is paris . , ! a warm cafe café Café ##s ##ing 中 film"
BERT_VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *CORPUS.split()]


def randomize(module):
    """Initial biases, norms and statistics are constant, which would hide a mix-up of them."""
    torch.manual_seed(0)
    for name, tensor in module.state_dict().items():
        if tensor.is_floating_point():
            is_scale = tensor.ndim == 1 and name.endswith(("running_var", "weight"))
            tensor.uniform_(0.5, 1.5) if is_scale else tensor.normal_(0, 0.25)
    return module.eval().requires_grad_(False)


def save_model(directory, class_name, save_options=None, **settings):
    model_class = getattr(transformers, class_name)
    family = model_class.config_class.__name__.removesuffix("Config")
    module = randomize(model_class(model_class.config_class(**DEFAULTS[family] | settings)))
    module.save_pretrained(directory, **save_options or {})
    return module


def update_json(path, **values):
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | values))


def write_word_pieces(directory):
    (directory / "vocab.txt").write_text("\n".join(BERT_VOCABULARY) + "\n", encoding="utf-8")


def write_byte_pairs(directory):
    """vocab.json and merges.txt, with fewer than 300 tokens."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=290, special_tokens=["<|endoftext|>"], initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator([CORPUS], trainer)
    tokenizer.model.save(str(directory))


def write_sentence_pieces(directory):
    """A tokenizer.json in the form that older Llama checkpoints have."""
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    tokenizer.decoder = decoders.Replace("▁", " ")
    special_tokens = ["<unk>", "<s>", "</s>", "<extra>", *(f"<0x{byte:02X}>" for byte in range(256))]
    trainer = trainers.BpeTrainer(vocab_size=300, special_tokens=special_tokens, show_progress=False)
    tokenizer.train_from_iterator([CORPUS], trainer)
    tokenizer.save(str(directory / "tokenizer.json"))


def assert_same_output(model, module, inputs, **arguments):
    output = module(torch.as_tensor(inputs), **arguments)
    expected = np.asarray(output if torch.is_tensor(output) else output[0])
    np.testing.assert_allclose(model.predict(inputs), expected, rtol=0, atol=1e-4 * np.abs(expected).max())
