from dataclasses import replace

import visnet


def test_the_boundary_s_legend_names_every_class(qapp):
    names = ("Iris setosa Pall. ex Link", "Iris versicolor Linnaeus", "Iris virginica Linnaeus")
    data = replace(visnet.load_data("iris"), class_names=names)
    svg = visnet.render_svg(replace(visnet.load("iris"), class_names=names), data=data, view="boundary")
    assert all(f">{name}<" in svg for name in names) and "their means<" in svg
