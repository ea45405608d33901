"""The lessons on embeddings, attention, transformer blocks and language models."""

from functools import partial

import numpy as np

from lessons.pages import TRAIN, TRAINING, WITH_INPUT, build_page, load_setup
from visnet.analysis.logit_lens import compute_logit_lens
from visnet.analysis.view_input import ViewInput
from visnet.formats.visnet.lesson import (
    StepRef,
)
from visnet.formatting import format_number
from visnet.gui.analysis.plotting import format_short
from visnet.model import engine
from visnet.ops.attention import INTERMEDIATES
from visnet.workspace.sample import InputSample
from visnet.workspace.views import get_exportable_view


def create_text_sample(setup, text, next_text=None):
    """With `next_text`, each position's target is the token after it."""
    ids = setup.model.tokenize(text + (next_text or ""))
    values = ids.astype(np.float32)
    return InputSample(values[:-1], ids[1:]) if next_text else InputSample(values)


def record_sample(setup, sample):
    return engine.record(setup.model.network, sample.values, target=sample.target)


def build_transformer_page(setup, sample, title, notes, level, block=0, head=0, **page_options):
    options = {"transformer": {"level": level, "block": block, "head": head}}
    return build_page(setup, title, notes, sample=sample, view="transformer", options=options, **page_options)


def build_embeddings_lesson():
    tiny = load_setup("tiny-attention")
    sample, table = create_text_sample(tiny, "the river bank"), tiny.model.weights["embedding.weight"]
    river = int(sample.values[1])
    yield build_transformer_page(
        tiny,
        sample,
        "A token is a row number",
        f"A network reads numbers, so each **token** has an id: *river* is {river}. The **embedding** copies "
        f"that row of a table, here ({', '.join(map(format_short, table[river]))}). Type other words from "
        "the table on the left.",
        "embedding",
        select="embedding[1, 0]",
        panels=WITH_INPUT,
    )
    yield build_page(
        tiny,
        "A row is a point",
        "With two features, each token is a point in a plane. We chose these so that feature 0 runs from "
        "money to water. *bank* is in the middle: on its own, it could mean either.",
        sample=sample,
        view="embedding",
        panels=(),
    )
    yield build_transformer_page(
        tiny,
        create_text_sample(tiny, "the river bank", " floods"),
        "The table is learned",
        "Its numbers are weights like any others. Only the three rows that were looked up get a gradient, so "
        "a rare token learns slowly.",
        "embedding",
        select=f"embedding.weight[{river}, 0]",
        direction="backward",
    )
    untrained, trained = load_setup("char-gpt", "shakespeare", trained=False), load_setup("char-gpt")
    token_count, width = trained.model.weights["embedding.weight"].shape
    yield build_page(
        untrained,
        "Nobody has to choose the features",
        f"These are {token_count} characters with {width} random features each, projected onto a plane. "
        f"{TRAIN}. The network only learns to predict the next character, and the points sort themselves.",
        view="embedding",
        side_view="generation",
        panels=TRAINING,
    )
    projection = get_exportable_view("embedding").compute_result(ViewInput(trained.model)).value
    period = projection.labels.index(".")
    first, second, third = (projection.labels[each] for each in projection.list_neighbors(period)[:3])
    yield build_page(
        trained,
        "Similar tokens end up close",
        f"After training, the nearest vectors to the period are `{first}`, `{second}` and `{third}`. The "
        f"plane has only {projection.variance_fraction:.0%} of the variance, so point at a token to see its "
        "true neighbors.",
        sample=create_text_sample(trained, "."),
        view="embedding",
        select=f"embedding.weight[{period}, 0]",
        panels=(),
    )
    sorter = load_setup("sort-gpt")
    yield build_transformer_page(
        sorter,
        create_text_sample(sorter, "112211"),
        "Order needs its own vectors",
        "On the left, equal digits have equal rows, wherever they stand. So a second table adds a vector for "
        "each **position**. After that, no two rows are the same.",
        "embedding",
        panels=("Input",),
    )


def build_attention_lesson():
    tiny = load_setup("tiny-attention")
    sample = create_text_sample(tiny, "the river bank")
    recording = record_sample(tiny, sample)
    scores, scaled, weights = (recording.intermediates["attention"][name][0, 2] for name in INTERMEDIATES)
    build_tiny_page = partial(build_transformer_page, tiny, sample, decimals=3)
    yield build_tiny_page(
        "Which kind of bank?",
        "The embedding of *bank* is the same in every sentence. To predict *floods*, with "
        f"{recording.after['output'][2].max():.0%}, its position has to fetch something from *river*. The "
        "curves show that it does. That is **attention**.",
        "model",
        panels=("Input",),
    )
    yield build_tiny_page(
        "Query, key and value",
        "Three weight matrices turn each token's vector into a **query** (what it looks for), a **key** "
        "(what it is found by) and a **value** (what it hands over). Click any number for its arithmetic.",
        "block",
        select="query[2, 1]",
    )
    yield build_tiny_page(
        "A score is a dot product",
        "Queries enter from the left, and keys from above. Press **→** to multiply the query of *bank* by "
        f"the key of *river*, term by term. The sum, {format_short(scores[1])}, is the largest in its row.",
        "head",
        at=StepRef("forward", "attention", "scores", grain="term", rank=7),
    )
    yield build_tiny_page(
        "Scale and mask",
        rf"Dividing by $\sqrt 2$, the root of the number of features, gives {scaled[1]:.3f}. The **causal "
        "mask** puts −∞ wherever a token would see a later one, which it is supposed to predict.",
        "head",
        at=StepRef("forward", "attention", "scaled", grain="channel", rank=6),
    )
    yield build_tiny_page(
        "Softmax makes weights",
        f"Each row becomes positive and adds up to 1, and −∞ becomes 0. *bank* gives {weights[1]:.3f} of its "
        f"attention to *river*, and {weights[2]:.3f} to itself.",
        "head",
        select="attention.weights[0, 2, 1]",
    )
    yield build_tiny_page(
        "A weighted sum of the values",
        "Each weight multiplies the value above it. In feature 0, which stands for water, *bank* now has "
        f"{recording.after['attention'][2, 0]:.3f}. It was 0 in the embedding.",
        "head",
        select="attention[2, 0]",
    )
    labeled = create_text_sample(tiny, "the river bank", " floods")
    gradient = record_sample(tiny, labeled).gradients.intermediates["attention"]["scores"][0, 2, 1]
    yield build_transformer_page(
        tiny,
        labeled,
        "Where to look is learned",
        f"With *floods* as the last target, the gradient of this score is {format_number(gradient, 3)}. It "
        "is negative, so training raises the score, through the weights of the query and the key.",
        "head",
        select="attention.scores[0, 2, 1]",
        direction="backward",
        decimals=3,
    )
    yield build_tiny_page(
        "Your turn",
        "Type *the savings bank* on the left. Then set the selected weight to 0, on the right. Can *bank* "
        "still find the word that it needs?",
        "head",
        select="query.weight[1, 1]",
        panels=WITH_INPUT,
    )


def build_transformer_lesson():
    tiny = load_setup("tiny-attention")
    yield build_transformer_page(
        tiny,
        create_text_sample(tiny, "the river bank"),
        "Attention adds to what is there",
        "The result of attention does not replace a token's vector, but is added to it. A **block** does "
        "this twice, with attention and then with an MLP, and a **transformer** is a stack of blocks.",
        "block",
        select="add[2, 1]",
        decimals=3,
    )
    gpt, block = load_setup("char-gpt"), 1
    sample, scope = create_text_sample(gpt, "my good lor"), f"block.{block}"
    recording, last = record_sample(gpt, sample), len(sample.values) - 1
    lens = compute_logit_lens(recording, range(last, last + 1))
    first_guess, answer = (gpt.model.tokenizer.get_label(int(lens.top_ids[row, 0])) for row in (0, -1))
    build_gpt_page = partial(build_transformer_page, gpt, sample, block=block, decimals=3)
    yield build_gpt_page(
        "The blocks refine one guess",
        "This model has four. Read upward: each cell is the next character that the network would predict if "
        f"it stopped there: the **logit lens**. In the last column it starts with `{first_guess}`, and ends "
        f"with `{answer}` at {lens.top_probabilities[-1, 0]:.0%}. Click a cell, or press **D**, to open a "
        "block.",
        "model",
        panels=(),
    )
    yield build_gpt_page(
        "The residual stream",
        "Each token's vector travels along the wide path. **Attention** and the **MLP** only read it and add "
        "to it, so nothing is lost on the way, and every block has the same shape.",
        "block",
        select=f"{scope}.add1[{last}, 0]",
    )
    yield build_gpt_page(
        "Layer norm comes first",
        "Each branch reads a normalized copy. Every row has its own mean subtracted and is divided by its "
        "own standard deviation, so the branch sees the same scale however much the stream has grown.",
        "block",
        select=f"{scope}.norm1[{last}, 0]",
    )
    patterns = np.stack(
        [recording.intermediates[f"block.{each}.attention.heads"]["weights"] for each in range(4)]
    )
    previous_weights = np.diagonal(patterns, -1, 2, 3).mean(-1)
    best_block, head = map(int, np.unravel_index(previous_weights.argmax(), previous_weights.shape))
    yield build_gpt_page(
        "Attention moves information between tokens",
        "Each **head** has its own slice of Q, K and V, and so its own pattern. Of the 16 heads, this one "
        "looks most at the character before: the last token gives it "
        f"{patterns[best_block, head, last, last - 1]:.3f}. **H** and **L** go to the next head and block.",
        "head",
        block=best_block,
        head=head,
        select=f"block.{best_block}.attention.heads.weights[{head}, {last}, {last - 1}]",
    )
    hidden = recording.after[f"{scope}.mlp.hidden"][last]
    yield build_gpt_page(
        "The MLP works on each token alone",
        f"It widens each row to {len(hidden)} features, applies GELU, and narrows it again. Most features "
        f"stay near 0. This one is the last token's strongest, at {hidden.max():.3f}.",
        "block",
        select=f"{scope}.mlp.hidden[{last}, {hidden.argmax()}]",
    )
    yield build_transformer_page(
        gpt,
        create_text_sample(gpt, "my good lor", "d"),
        "The gradient takes the same path",
        "An addition passes its gradient on unchanged, so it reaches the first block without going through "
        "any branch. That is why a deep stack can be trained. Press **→** to follow it.",
        "block",
        block,
        at=StepRef("backward", f"{scope}.add1"),
    )
    yield build_gpt_page(
        "Your turn",
        "Type the start of another line. In which block does the right character first appear? Click a token "
        "in the bottom row to see where it looks.",
        "model",
        panels=("Input",),
    )


def build_language_lesson():
    tiny = load_setup("tiny-attention")
    sample = create_text_sample(tiny, "the river bank", " floods")
    yield build_transformer_page(
        tiny,
        sample,
        "Text is its own answer key",
        "A **language model** predicts the next token. Three words are three exercises at once, since no "
        r"position can see a later one. The loss is the mean of $-\ln p$ for *river*, *bank* and *floods*, "
        f"here {format_number(record_sample(tiny, sample).loss, 3)}.",
        "output",
        decimals=3,
    )
    trained, untrained = load_setup("char-gpt"), load_setup("char-gpt", "shakespeare", trained=False)
    token_count = trained.model.tokenizer.vocabulary_size
    yield build_page(
        untrained,
        "From noise to words",
        "This one reads characters, and with random weights it writes noise. Guessing evenly among "
        f"{token_count} characters would give a loss of ln {token_count} = {np.log(token_count):.2f}. "
        f"{TRAIN}, and watch the text: spaces and common letters come first, then words, then the shape of a "
        "play. Press it again to pause.",
        view="generation",
        side_view="curves",
        panels=TRAINING,
    )
    yield build_page(
        untrained,
        "Attention takes shape",
        "At the start, every head spreads its attention over all earlier characters. Press **Reset**, and "
        "then **Train**: the patterns sharpen as the text improves. **H** and **L** go to the next head and "
        "block.",
        sample=create_text_sample(untrained, "good lord"),
        view="transformer",
        side_view="generation",
        options={"transformer": {"level": "head"}},
        panels=TRAINING,
    )
    prompt = create_text_sample(trained, "ROMEO:\n")
    yield build_page(
        trained,
        "One token at a time",
        "This is the model after its whole run. To write, it draws a token from its prediction, appends it, "
        "and predicts again. Drag **Token** to see each draw.",
        sample=prompt,
        view="generation",
        options={"generation": {"token": 60}},
        panels=("Input",),
    )
    yield build_page(
        trained,
        "Your turn",
        "The **temperature** divides the logits. At 0 the most probable token always wins, and the text "
        "repeats itself. Try 0.8 and 2. What does **Top-k** 5 rescue at 2?",
        sample=prompt,
        view="generation",
        options={"generation": {"temperature": "0"}},
        panels=("Input",),
    )
