"""Writes the gallery's guided lessons to resources/lessons. Every number in their notes is computed here.

python scripts/build_lessons.py [NAME ...]
"""

import sys

from lessons import basics, images, recurrence, training, transformers

from visnet.formats.gallery import GUIDED_LESSONS, get_guided_lesson_path
from visnet.formats.visnet.lesson_archive import write_lesson

BUILDERS = {
    "forward": basics.build_forward_lesson,
    "backpropagation": basics.build_backpropagation_lesson,
    "descent": basics.build_descent_lesson,
    "initialization": training.build_initialization_lesson,
    "optimizers": training.build_optimizers_lesson,
    "batchnorm": training.build_batchnorm_lesson,
    "overfitting": training.build_overfitting_lesson,
    "convolution": images.build_convolution_lesson,
    "pooling": images.build_pooling_lesson,
    "mnist": images.build_mnist_lesson,
    "recurrence": recurrence.build_recurrence_lesson,
    "embeddings": transformers.build_embeddings_lesson,
    "attention": transformers.build_attention_lesson,
    "transformer": transformers.build_transformer_lesson,
    "language": transformers.build_language_lesson,
}

if __name__ == "__main__":
    for name in sys.argv[1:] or GUIDED_LESSONS:
        path = get_guided_lesson_path(name)
        write_lesson(tuple(BUILDERS[name]()), path)
        print(f"{path.name}: {path.stat().st_size:,} bytes")
