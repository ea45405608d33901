"""Makes slides and an exercise sheet for one step of backpropagation, with weights of your own."""

import visnet

net = visnet.build(
    "input 2 | dense 2 sigmoid | dense 1 sigmoid",
    {
        "hidden.weight": [[0.5, -0.3], [0.8, 0.2]],
        "hidden.bias": [0.0, 0.1],
        "output.weight": [[1.2], [-0.7]],
        "output.bias": [-0.1],
    },
    features=["hours of study", "hours of sleep"],
    classes=["fail", "pass"],
    title="Will they pass?",
    optimizer="sgd",
    learning_rate=0.5,
)

visnet.render(net, "slides.pdf", [2.0, 7.5], view="steps", label="pass")
visnet.render(net, "exercise.tex", [2.0, 7.5], view="exercise", label="pass", decimals=3)
