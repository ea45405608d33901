"""Model directories of transformers and timm, read without either library and without running their code."""
